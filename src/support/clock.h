/* A clock for durations. */
#pragma once

/* Seconds from an arbitrary start. Never goes back. */
double tj_seconds(void);
