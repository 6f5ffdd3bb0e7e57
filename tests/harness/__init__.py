"""What the end-to-end tests share: Python environments, compiled programs and the binary."""
