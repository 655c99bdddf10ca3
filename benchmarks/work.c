/* Stands in for a recorded task.
 *
 *     work SECONDS CPUS [MEGABYTES]
 *
 * With the machine to itself it takes SECONDS, and keeps CPUS busy on average. With MEGABYTES it holds that much
 * memory, and notes in memory.log when it took and freed it.
 */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const double SLICE = 0.05;
static double seconds, share;
static char *volatile block;

static double cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *work(void *unused) {
    double until = cpu_time();
    for (double left = seconds; left > 0; left -= SLICE) {
        double slice = fmin(left, SLICE);
        struct timespec pause = {0, slice * (1 - share) * 1e9};
        for (until += slice * share; cpu_time() < until;)
            for (volatile int spin = 0; spin < 10000; spin++) {}
        if (pause.tv_nsec) nanosleep(&pause, NULL);
    }
    return unused;
}

static void note(long megabytes) {
    FILE *log = fopen("memory.log", "a");
    fprintf(log, "%ld\n", megabytes);
    fclose(log);
}

int main(int count, char **words) {
    pthread_t threads[64];
    long megabytes = count > 3 ? atol(words[3]) : 0;
    int width = fmin(fmax(ceil(atof(words[2]) - 0.1), 1), 64);
    seconds = atof(words[1]);
    share = fmin(atof(words[2]) / width, 1);
    if (megabytes) {
        note(megabytes);
        block = malloc(megabytes * 1000000);
        memset(block, 1, megabytes * 1000000);
    }
    for (int each = 1; each < width; each++) pthread_create(&threads[each], NULL, work, NULL);
    work(NULL);
    for (int each = 1; each < width; each++) pthread_join(threads[each], NULL);
    if (megabytes) {
        free(block);
        note(-megabytes);
    }
    return 0;
}
