/* Allocates on a stack in the heap, from a frame whose unwind rule leads into unmapped memory above the heap. */
#include "program.h"

#include <ucontext.h>

CUresult with_wild_frame(CUdeviceptr *address, size_t bytes, void *frame);
#ifdef __aarch64__
__asm__(".text\nwith_wild_frame:\n.cfi_startproc\nstp x29, x30, [sp, -16]!\nmov x29, x2\n.cfi_def_cfa x29, 16\n"
        ".cfi_offset x30, -8\nbl cuMemAlloc_v2\nldp x29, x30, [sp], 16\nret\n.cfi_endproc");
#else
__asm__(".text\nwith_wild_frame:\n.cfi_startproc\npush %rbp\nmov %rdx, %rbp\n.cfi_def_cfa %rbp, 16\n"
        "call cuMemAlloc_v2@PLT\npop %rbp\nret\n.cfi_endproc");
#endif

static void run(void) {
    CUdeviceptr address;
    OK(with_wild_frame(&address, 2 * MIB, (char *)sbrk(0) + 64 * MIB));
}

int main(void) {
    static ucontext_t outside, inside;
    use_device(0);
    allocate(1 * MIB);
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = (char *)sbrk(2 * MIB) + MIB, .ss_size = MIB};
    inside.uc_link = &outside;
    makecontext(&inside, run, 0);
    swapcontext(&outside, &inside);
    print_count();
}
