/* The order of the elements in a prepared row. */
#include "format/prepared.h"

#include <string.h>

enum { WORDS = TJ_PREPARED_CHUNK / sizeof(uint32_t) };

/* ---- Elements of 4 bits ---- */

static uint32_t word_of_nibbles(const uint8_t *chunk, int i) {
    uint32_t word = 0;
    for (int j = 0; j < WORDS; j++) {
        const uint32_t byte = chunk[4 * j + i];
        word |= ((byte & 15) | byte >> 4 << 16) << 4 * j;
    }
    return word;
}

static uint8_t byte_of_nibbles(const uint32_t *words, int byte) {
    const uint32_t shifted = words[byte % 4] >> byte / 4 * 4;
    return (uint8_t)((shifted & 15) | (shifted >> 16 & 15) << 4);
}

/* ---- Elements of 8 bits ---- */

static uint32_t spread_byte(uint32_t byte) { return (byte & 0x80) << 8 | (byte & 0x7F) << 4; }
static uint32_t spread_pair(const uint8_t *pair) { return spread_byte(pair[0]) | spread_byte(pair[1]) << 16; }
static uint32_t second_pair(uint32_t word) { return word << 4 ^ word >> 4; }

static uint32_t interlaced_word(const uint8_t *chunk, int64_t i) {
    uint32_t word = spread_pair(chunk + 2 * i);
    for (int round = 0; round < 4; round++) {
        const uint32_t wrong = second_pair(word) ^ spread_pair(chunk + 8 + 2 * i);
        word ^= (wrong & 0x07000700) << 4 | (wrong & 0x80F080F0) >> 4;
    }
    return word;
}

static uint8_t interlaced_byte(const uint32_t *words, int byte) {
    const uint32_t word = words[byte % 8 / 2];
    const uint32_t spread = (byte < 8 ? word : second_pair(word)) >> byte % 2 * 16;
    return (uint8_t)((spread >> 8 & 0x80) | (spread >> 4 & 0x7F));
}

/* ---- Rows ---- */

void tj_shuffle_row(tilejit_format format, uint8_t *row, int64_t bytes) {
    if (!tj_prepared_is_shuffled(format)) return;
    for (uint8_t *chunk = row; chunk < row + bytes; chunk += TJ_PREPARED_CHUNK) {
        uint32_t words[WORDS];
        for (int i = 0; i < WORDS; i++)
            words[i] = tj_element_bits(format) == 4 ? word_of_nibbles(chunk, i) : interlaced_word(chunk, i);
        memcpy(chunk, words, sizeof words);
    }
}

uint8_t tj_unprepared_byte(tilejit_format format, const uint8_t *row, int64_t byte) {
    if (!tj_prepared_is_shuffled(format)) return row[byte];
    const int in_chunk = (int)(byte % TJ_PREPARED_CHUNK);
    uint32_t words[WORDS];
    memcpy(words, row + byte - in_chunk, sizeof words);
    return tj_element_bits(format) == 4 ? byte_of_nibbles(words, in_chunk) : interlaced_byte(words, in_chunk);
}
