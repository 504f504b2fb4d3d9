// The upper half of a float, rounded to the nearest.
#pragma once
#include <string.h>

struct __nv_bfloat16 {
    unsigned short bits;
    __nv_bfloat16() = default;
    __nv_bfloat16(float from) {
        unsigned word;
        memcpy(&word, &from, 4);
        bits = (word + 0x8000) >> 16;
    }
    operator float() const {
        const unsigned word = bits << 16;
        float value;
        memcpy(&value, &word, 4);
        return value;
    }
};
