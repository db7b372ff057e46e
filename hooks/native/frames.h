/* Tells call stacks apart without the GIL. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns a hash of the calling thread's Python stack. It is equal for equal stacks, for as long as
 * their code objects live. */
uint64_t flightrec_stack_key(void);

/* Returns a hash with one more value mixed into it. */
static inline uint64_t flightrec_mix(uint64_t key, uint64_t value) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15u;
    const int fold_bits = 29;
    uint64_t product = (key ^ value) * golden_ratio;
    return product ^ (product >> fold_bits);
}

#ifdef __cplusplus
}
#endif
