// A game that finds its files as engines do. It answers with its build, its library's, and the text of $DATA.
#include <arpa/inet.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef LIBRARY
const char *library_build(void) { return BUILD; }
#else
const char *library_build(void);

static FILE *open_beside(const char *name, const char *mode) {
    char self[4096] = "", path[8192];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) exit(2);
    snprintf(path, sizeof path, "%s/%s", dirname(self), name);
    return fopen(path, mode);
}

int main(void) {
    FILE *save = getenv("SAVE_BESIDE") ? open_beside(getenv("SAVE_BESIDE"), "a") : fopen(getenv("SAVE"), "a");
    if (!save || fprintf(save, "%s\n", BUILD) < 0 || fclose(save)) return perror("cannot save"), 1;

    int listener = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(atoi(getenv("PORT")))}, player;
    if (bind(listener, (struct sockaddr *)&own, sizeof own)) return perror("cannot listen"), 1;
    for (;;) {
        char data[64] = "", answer[256];
        socklen_t size = sizeof player;
        recvfrom(listener, answer, sizeof answer, 0, (struct sockaddr *)&player, &size);
        FILE *file = open_beside(getenv("DATA"), "r");
        if (!file || !fgets(data, sizeof data, file) || fclose(file)) return perror("cannot load"), 1;
        int length = snprintf(answer, sizeof answer, "%s %s %s", BUILD, library_build(), data);
        sendto(listener, answer, length, 0, (struct sockaddr *)&player, size);
    }
}
#endif
