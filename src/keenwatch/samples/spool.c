/* spool: a small document store, which the demo's recordings show.
 *
 *   spool add|fetch|verify|list|expire SEED [snoop]
 *
 * SEED picks the documents and their sizes. With "snoop" the job also misbehaves, harmlessly: it
 * opens up the store's files and copies them into a socket whose other end it holds itself.
 * It touches only the directory "store" and the file "journal" in the current directory.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DOCUMENTS = 24, PAGE = 4096 };
static char page[PAGE];

static int draw_int(int low, int high) { return low + rand() % (high - low + 1); }

static const char *pick_document(void) {
    static char name[32];
    snprintf(name, sizeof name, "store/%02d", draw_int(1, DOCUMENTS));
    return name;
}

static void add(void) {
    int draft = open("store/draft", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (int pages = draw_int(1, 6); pages; pages--) write(draft, page, PAGE);
    if (draw_int(0, 2)) fsync(draft);
    close(draft);
    rename("store/draft", pick_document());
}

static void read_document(int show) {
    struct stat status;
    int document = open(pick_document(), O_RDONLY);
    if (document < 0) {
        dprintf(STDERR_FILENO, "no such document\n");
        return;
    }
    fstat(document, &status);
    for (ssize_t size; (size = read(document, page, PAGE)) > 0;)
        if (show) write(STDOUT_FILENO, page, size);
    close(document);
}

static void fetch(void) { read_document(1); }

static void verify(void) { read_document(0); }

static void list(void) {
    struct stat status;
    DIR *store = opendir("store");
    int remaining = draw_int(1, 6);
    for (struct dirent *entry; (entry = readdir(store));)
        if (entry->d_name[0] != '.' && remaining-- > 0)
            fstatat(dirfd(store), entry->d_name, &status, 0);
    closedir(store);
    dprintf(STDOUT_FILENO, "listed\n");
}

static void expire(void) {
    const char *name = pick_document();
    if (access(name, F_OK) == 0) unlink(name);
}

static void snoop(void) {
    int ends[2];
    getuid();
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    for (int left = draw_int(3, 6); left;) {
        const char *name = pick_document();
        if (chmod(name, 0644) < 0) {
            left -= draw_int(0, 1);
            continue;
        }
        int document = open(name, O_RDONLY);
        send(ends[0], page, pread(document, page, PAGE, 0), 0);
        recv(ends[1], page, PAGE, MSG_DONTWAIT);
        close(document);
        left--;
    }
    shutdown(ends[0], SHUT_RDWR);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } jobs[] = {
        {"add", add}, {"fetch", fetch}, {"verify", verify}, {"list", list}, {"expire", expire},
    };
    for (size_t job = 0; argc >= 3 && job < sizeof jobs / sizeof *jobs; job++) {
        if (strcmp(argv[1], jobs[job].name)) continue;
        srand(atoi(argv[2]));
        mkdir("store", 0700);
        int journal = open("journal", O_WRONLY | O_CREAT | O_APPEND, 0600);
        flock(journal, LOCK_EX);
        for (int times = draw_int(1, 3); times; times--) jobs[job].run();
        if (argc > 3 && !strcmp(argv[3], "snoop")) snoop();
        dprintf(journal, "%s\n", argv[1]);
        return close(journal);
    }
    fprintf(stderr, "usage: spool add|fetch|verify|list|expire SEED [snoop]\n");
    return 2;
}
