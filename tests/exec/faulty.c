/* The Vulkan loader at LOADER, with some calls counted, and failing on request.
 * Unless VENDOR is 0, the device claims to be that vendor's. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef uintptr_t word;
typedef void *(*lookup)(void *, const char *);
/* Every wrapped call takes at most ten arguments, none of them floating-point. */
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j

static struct call { const char *name; void *wrapper; int (*real)(WORDS); int count, status, failures; } calls[];

/* A status that is ours. VkSubmitInfo has its count of command buffers at byte 40. */
enum { DROP_THE_WORK = 1000, COMMAND_COUNT = 10 };

static int pass(struct call *call, WORDS) {
    call->count++;
    if (call->failures > 0 && call->failures--) {
        if (call->status != DROP_THE_WORK) return call->status;
        /* As after a GPU reset: the semaphores are signalled, and nothing runs. */
        ((uint32_t *)c)[COMMAND_COUNT] = 0;
    }
    return call->real(a, b, c, d, e, f, g, h, i, j);
}

#define WRAP(n) static int wrapper##n(WORDS) { return pass(&calls[n], a, b, c, d, e, f, g, h, i, j); }
WRAP(0) WRAP(1) WRAP(2) WRAP(3) WRAP(4) WRAP(5) WRAP(6)

static struct call calls[] = {
    {"vkAllocateMemory", wrapper0}, {"vkFreeMemory", wrapper1}, {"vkQueueSubmit", wrapper2},
    {"vkWaitSemaphores", wrapper3}, {"vkCmdPipelineBarrier", wrapper4},
    {"vkCreateBuffer", wrapper5}, {"vkCmdCopyBuffer", wrapper6}, {0},
};

static struct call *find(const char *name) {
    struct call *call = calls;
    while (call->name && strcmp(call->name, name)) call++;
    return call;
}

/* Fails the next `failures` calls of `name`, and returns how often it has been called. */
int inject(const char *name, int status, int failures) {
    struct call *call = find(name);
    call->status = status;
    call->failures = failures;
    return call->count;
}

static lookup real_device_lookup;

static void *device_lookup(void *device, const char *name) {
    struct call *call = find(name);
    call->real = real_device_lookup(device, name);
    return call->name ? call->wrapper : call->real;
}

static void (*real_properties)(void *, uint32_t *);

/* VkPhysicalDeviceProperties2 has the vendor at byte 24. */
static void properties(void *device, uint32_t *properties) {
    real_properties(device, properties);
    if (VENDOR) properties[6] = VENDOR;
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    lookup real = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
    if (!strcmp(name, "vkGetPhysicalDeviceProperties2")) {
        real_properties = real(instance, name);
        return properties;
    }
    if (strcmp(name, "vkGetDeviceProcAddr")) return real(instance, name);
    real_device_lookup = real(instance, name);
    return device_lookup;
}
