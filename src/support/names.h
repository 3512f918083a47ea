/* Matching a user's word against a list of names. */
#pragma once

/* The edit distance between two words, ignoring case; for "did you mean". */
int tj_name_distance(const char *a, const char *b);
