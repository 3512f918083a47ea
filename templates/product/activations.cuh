// The epilogues' activations. Each has two properties:
//   GATED         activate(p, gate, up) makes one column of a pair of rows. Otherwise activate(x) takes each column
//   HALVES_APART  the rows of a pair are N / 2 apart, and not neighbours
#pragma once

#include "product/product_parameters.h"
#include "ptx/arithmetic.cuh"

INLINE float sigmoid(float x) {
    constexpr float LOG2_E = 1.44269504f;
    return quick_reciprocal(1 + quick_exp2(x * -LOG2_E));
}

// These keep a NaN, unlike fminf and fmaxf.
INLINE float at_most(float x, float limit) { return x > limit ? limit : x; }
INLINE float at_least(float x, float limit) { return x < limit ? limit : x; }

// limit · tanh(x / limit). The hardware's tanh is only good to 2^-11. The sigmoid's form cancels near zero, where the
// series takes over. The quarters keep the largest limits within the range of the quick division.
INLINE float soft_limit(float x, float limit) {
    const float ratio = __fdividef(0.25f * x, 0.25f * limit);
    const float near_zero = x * __fmaf_rn(ratio * ratio, -1 / 3.0f, 1);
    return fabsf(ratio) < 0x1p-4f ? near_zero : limit * __fmaf_rn(2, sigmoid(2 * ratio), -1);
}

struct Ungated {
    enum : bool { GATED = false, HALVES_APART = false };
};

struct GatedHalves {
    enum : bool { GATED = true, HALVES_APART = true };
};

struct NoEpilogue : Ungated {
    static INLINE float activate(float x) { return x; }
};

struct Relu2 : Ungated {
    static INLINE float activate(float x) { return x < 0 ? 0 : x * x; }
};

struct Swiglu : GatedHalves {
    static INLINE float activate(const tj_product &, float gate, float up) { return gate * sigmoid(gate) * up; }
};

struct SwigluClamped : GatedHalves {
    static INLINE float activate(const tj_product &p, float gate, float up) {
        return Swiglu::activate(p, at_most(gate, p.gate_limit), at_least(at_most(up, p.up_limit), -p.up_limit));
    }
};

struct SwigluOssHalves : GatedHalves {
    static INLINE float activate(const tj_product &, float gate, float up) {
        gate = at_most(gate, 7);
        return gate * sigmoid(1.702f * gate) * (at_least(at_most(up, 7), -7) + 1);
    }
};

struct SwigluOss : SwigluOssHalves {
    enum : bool { HALVES_APART = false };
};

struct Situ : GatedHalves {
    static INLINE float activate(const tj_product &p, float gate, float up) {
        return soft_limit(gate, p.gate_limit) * sigmoid(gate) * soft_limit(up, p.up_limit);
    }
};

// (1 + tanh x) / 2 is the sigmoid of 2x.
struct Geglu : GatedHalves {
    static INLINE float activate(const tj_product &, float gate, float up) {
        constexpr float LINEAR = 1.5957691216f, CUBIC = 0.044715f * LINEAR; // the first is 2 · sqrt(2 / π)
        return gate * sigmoid(gate * __fmaf_rn(gate * gate, CUBIC, LINEAR)) * up;
    }
};
