// LD_PRELOAD=shim.so loom-text-server ROOT TARGET <SOURCE >CODE
//
// The server in AMD's wheel has a Loom compiler linked in, and keeps its symbol table. This replaces
// its `main` with one that compiles a kernel, which needs no GPU. Diagnostics go to standard error.
// The layouts and signatures here are those of the one executable that tests/wheels.txt pins.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct { const char *data; size_t size; } view;
typedef struct { void *self, *control; } allocator;

static view view_of(const char *text) { return (view){text, strlen(text)}; }

static view map(int file) {
    size_t size = lseek(file, 0, SEEK_END);
    const char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) perror("mmap"), exit(2);
    return (view){data, size};
}

// The address of one of the executable's symbols, which it does not export.
static void *symbol(const char *name) {
    static const char *file;
    if (!file) file = map(open("/proc/self/exe", O_RDONLY)).data;
    const Elf64_Ehdr *header = (const void *)file;
    const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const void *)(file + table->sh_offset);
        const char *names = file + sections[table->sh_link].sh_offset;
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
            if (!strcmp(names + symbols[i].st_name, name)) {
                return (void *)(_r_debug.r_map->l_addr + symbols[i].st_value);
            }
        }
    }
    fprintf(stderr, "the executable has no symbol %s\n", name);
    exit(2);
}

static void check(void *status) {
    if (!status) return;
    ((void (*)(FILE *, void *))symbol("iree_status_fprint"))(stderr, status);
    exit(1);
}

// Calls a function that has these parameters and returns a status.
#define CALL(name, parameters, ...) check(((void *(*)parameters)symbol(#name))(__VA_ARGS__))

static int compile(int count, char **arguments, char **environment) {
    if (count != 3) return 2;
    view root = view_of(arguments[1]), target = view_of(arguments[2]);
    allocator heap = {NULL, symbol("iree_allocator_libc_ctl")};

    struct { void *environment, *context, *workspace, *compiler, *pipeline, *profile; } jit = {0};
    CALL(loomc_target_environment_create_from_provider_set, (void *, allocator, void *),
         symbol("loom_amdgpu_compiler_provider_set"), heap, &jit.environment);
    CALL(jit_compiler_initialize, (void *, allocator, void *), NULL, heap, &jit);

    struct { uint32_t type; size_t size; void *next; view name, target; uint32_t features[2]; }
        profile = {28, sizeof profile, NULL, target, target};
    CALL(loomc_target_profile_create_amdgpu, (void *, void *, allocator, void *),
         jit.environment, &profile, heap, &jit.profile);

    struct { uint32_t type; size_t size; void *next; uint32_t format; view name, text; uint32_t storage; void *unused[2]; }
        options = {1, sizeof options, NULL, 1, view_of("module"), map(STDIN_FILENO), 1};
    void *source;
    CALL(loomc_source_create, (void *, allocator, void *), &options, heap, &source);

    struct { view symbol; void *profile, *unused[4]; } specialisation = {root, jit.profile};
    view format = view_of("amdgpu-hsaco"), code;
    CALL(jit_emit, (void *, void *, void *, size_t, void *, const char *, size_t, allocator, view *),
         &jit, jit.workspace, source, 1, &specialisation, format.data, format.size, heap, &code);
    return fwrite(code.data, 1, code.size, stdout) != code.size;
}

int __libc_start_main(void *unused, int count, char **arguments, void *init, void *fini, void *loader_fini, void *stack) {
    int (*start)(void *, int, char **, void *, void *, void *, void *) = dlsym(RTLD_NEXT, "__libc_start_main");
    return start(compile, count, arguments, init, fini, loader_fini, stack);
}
