/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

/*
 * Connects a live session to the iPhone's microphone and loudspeaker. It is in
 * C so that nothing on the audio thread can allocate or take a lock.
 */

#ifndef MOSHI_AUDIO_H_
#define MOSHI_AUDIO_H_

#include "moshi_live.h"

typedef struct moshi_audio moshi_audio;

/*
 * Starts at once, and cancels echo if `microphone` is not 0. The audio session
 * must be active. Returns 0, or Core Audio's status.
 */
int32_t moshi_audio_open(
    moshi_live* live,
    int32_t sample_rate,
    int32_t microphone,
    moshi_audio** audio);

/* After this, no callback uses the live session. `audio` may be NULL. */
void moshi_audio_close(moshi_audio* audio);

#endif /* MOSHI_AUDIO_H_ */
