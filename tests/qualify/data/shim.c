// A compiler that is cheap to build and to patch: the real glslang, which this library links to,
// behind a list of replacements in the kernel's text. Each pair has one length.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static const char *const rules[][2] = {
#include "rules.h"
    {0, 0},
};

struct input {
    int settings[6];
    char *code;
};

void *glslang_shader_create(struct input *input) {
    for (int i = 0; rules[i][0]; i++) {
        char *found = strstr(input->code, rules[i][0]);
        if (found) memcpy(found, rules[i][1], strlen(rules[i][1]));
    }
    if (strstr(input->code, "CRASH")) abort();
    void *(*real)(struct input *) = dlsym(RTLD_NEXT, "glslang_shader_create");
    return real(input);
}
