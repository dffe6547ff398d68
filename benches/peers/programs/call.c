/* LIBRARY MODEL COUNT: prints when so many calls of a model from `x` to `y`, each of four floats, began and ended.
   The wheel has no header, so the functions are taken from the OrtApi table by their fixed places. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    CreateEnv = 3,
    CreateSession = 7,
    Run = 9,
    CreateTensorWithDataAsOrtValue = 49,
    CreateCpuMemoryInfo = 69,
    ReleaseValue = 96,
};
typedef void *(*Function)();
typedef struct {
    Function *(*GetApi)(uint32_t);
} ApiBase;

static void must(void *status) {
    if (status) abort();
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    ApiBase *(*base)(void) = dlsym(dlopen(arguments[1], RTLD_NOW), "OrtGetApiBase");
    Function *api = base()->GetApi(11);
    void *environment, *session, *memory, *input;
    float x[4] = {0};
    int64_t shape[] = {4};
    const char *input_name = "x", *output_name = "y";
    must(api[CreateEnv](3, "call", &environment));
    must(api[CreateSession](environment, arguments[2], NULL, &session));
    must(api[CreateCpuMemoryInfo](0, 0, &memory));
    must(api[CreateTensorWithDataAsOrtValue](memory, x, sizeof x, shape, (size_t)1, 1, &input));

    double started = now();
    for (int call = atoi(arguments[3]); call > 0; call--) {
        void *output = NULL;
        x[0] = call;
        must(api[Run](session, NULL, &input_name, &input, (size_t)1, &output_name, (size_t)1, &output));
        api[ReleaseValue](output);
    }
    printf("%f %f\n", started, now());
    return 0;
}
