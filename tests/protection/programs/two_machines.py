"""Runs a command beside another machine, and prints its result and what arrived there as JSON.

This process must have a network namespace of its own, and the other machine is one more.
"""

import json
import select
import socket
import subprocess
import sys

NEAR, FAR, PORT = "198.51.100.1", "198.51.100.2", 9000


def be_the_other_machine():
    server, datagrams = socket.create_server(("", PORT)), socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", PORT))
    print(flush=True)
    sys.stdin.read()
    arrived = []
    while ready := select.select([server, datagrams], [], [], 0)[0]:
        arrived += [(each.accept()[0] if each is server else each).recv(100).decode() for each in ready]
    print(json.dumps(sorted(arrived)))


def run_beside_it(command):
    other = subprocess.Popen(["unshare", "--net", sys.executable, __file__], stdin=-1, stdout=-1, text=True)
    other.stdout.readline()
    setup = f"""ip link add near type veth peer name far netns {other.pid}
        ip address add {NEAR}/30 dev near; ip link set near up
        nsenter --target {other.pid} --net sh -ec 'ip address add {FAR}/30 dev far; ip link set far up'"""
    subprocess.run(["sh", "-ec", setup], check=True)
    done = subprocess.run(command, capture_output=True, text=True)
    arrived = json.loads(other.communicate()[0])
    print(json.dumps(dict(status=done.returncode, stdout=done.stdout, stderr=done.stderr, arrived=arrived)))


run_beside_it(sys.argv[1:]) if sys.argv[1:] else be_the_other_machine()
