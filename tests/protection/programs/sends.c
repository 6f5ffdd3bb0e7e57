// sends ADDRESS: sends to its port 9000 in each way that there is, and prints how many ways failed.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(9000)};
    if (count != 2 || !inet_pton(AF_INET, words[1], &to.sin_addr)) return 2;
    int stream = socket(AF_INET, SOCK_STREAM, 0), datagrams = socket(AF_INET, SOCK_DGRAM, 0), failed = 0;
    failed += connect(stream, (void *)&to, sizeof to) < 0 || write(stream, "connect", 7) < 0;
    failed += sendto(datagrams, "sendto", 6, 0, (void *)&to, sizeof to) < 0;
    struct iovec text = {"sendmsg", 7};
    struct mmsghdr message = {.msg_hdr = {.msg_name = &to, .msg_namelen = sizeof to, .msg_iov = &text, .msg_iovlen = 1}};
    failed += sendmsg(datagrams, &message.msg_hdr, 0) < 0;
    text = (struct iovec){"sendmmsg", 8};
    failed += sendmmsg(datagrams, &message, 1, 0) < 0;
    printf("%d\n", failed);
}
