// Makes any use of a freed block of one size a crash. That size is a mirror's bitmap for a disk of 10 GiB.
#include <stddef.h>
#include <sys/mman.h>

enum { size = 20480, most = 1000 };

extern void *__libc_calloc(size_t, size_t);
extern void __libc_free(void *);

static char blocks[most][size] __attribute__((aligned(4096)));
static int used;

void *calloc(size_t count, size_t each) {
	int next = count * each == size ? __sync_fetch_and_add(&used, 1) : most;
	return next < most ? blocks[next] : __libc_calloc(count, each);
}

void free(void *block) {
	if ((char *)block >= blocks[0] && (char *)block <= blocks[most - 1])
		mprotect(block, size, PROT_NONE);
	else
		__libc_free(block);
}
