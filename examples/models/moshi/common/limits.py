# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The runner's limits, so that export never writes what it would refuse."""

MAX_FILE_BYTES = 16 << 20  # of JSON
MAX_SIZE = 1 << 20  # of any width, vocabulary, frame or rate
MAX_CODEBOOKS = 64
MAX_DELAY = 1024  # frames
MAX_SECONDS = 60  # of a transcription's delay or silence
MAX_LOOKAHEAD = 16  # words
MAX_TWO_STREAM_TEXT = 45_999  # tokens, since two travel as one of 32 bits
MAX_SPEAKERS = 64
MAX_HEAD_DIM = 256
MAX_TOKENS_PER_STEP = 8
LOUDEST = 32  # a sample, where full scale is 1

MAX_CONTEXT = 1 << 16  # export's own
