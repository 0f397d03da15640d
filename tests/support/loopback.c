// Preloaded into Slurm's programs. Its daemons can listen only everywhere or where the host's name leads, and srun
// listens everywhere. With this, both mean loopback.
#define _GNU_SOURCE
#include <netinet/in.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int gethostname(char *name, size_t size) {
    snprintf(name, size, "localhost");
    return 0;
}

int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
    if (address.__sockaddr__->sa_family != AF_INET) return syscall(SYS_bind, socket, address.__sockaddr__, size);
    struct sockaddr_in local = *address.__sockaddr_in__;
    local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, socket, &local, sizeof local);
}
