/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "moshi_audio.h"

#include <AudioToolbox/AudioToolbox.h>
#include <stdlib.h>

/* An I/O unit's two elements. Our side of each has the model's format, and the
 * unit resamples for whatever route is current. */
enum { kLoudspeaker = 0, kMicrophone = 1 };

/* The system's largest block is 4096 samples, at the hardware's rate. */
enum { kMaxSamples = 16384 };

struct moshi_audio {
  moshi_live* live;
  AudioUnit unit;
  float recorded[kMaxSamples];
};

static OSStatus record(
    void* context,
    AudioUnitRenderActionFlags* flags,
    const AudioTimeStamp* time,
    UInt32 element,
    UInt32 count,
    AudioBufferList* unused) {
  (void)unused;
  moshi_audio* audio = context;
  if (count > kMaxSamples) {
    return kAudioUnitErr_TooManyFramesToProcess;
  }
  AudioBufferList list = {
      .mNumberBuffers = 1,
      .mBuffers = {{
          .mNumberChannels = 1,
          .mDataByteSize = count * (UInt32)sizeof(float),
          .mData = audio->recorded,
      }}};
  const OSStatus status =
      AudioUnitRender(audio->unit, flags, time, element, count, &list);
  if (status == noErr) {
    moshi_live_write(audio->live, list.mBuffers[0].mData, count);
  }
  return status;
}

static OSStatus play(
    void* context,
    AudioUnitRenderActionFlags* flags,
    const AudioTimeStamp* time,
    UInt32 element,
    UInt32 count,
    AudioBufferList* list) {
  (void)flags, (void)time, (void)element;
  const moshi_audio* audio = context;
  moshi_live_read(audio->live, list->mBuffers[0].mData, count);
  return noErr;
}

static OSStatus start(moshi_audio* audio, int32_t rate, int32_t microphone) {
  const AudioComponentDescription kind = {
      .componentType = kAudioUnitType_Output,
      .componentSubType = microphone ? kAudioUnitSubType_VoiceProcessingIO
                                     : kAudioUnitSubType_RemoteIO,
      .componentManufacturer = kAudioUnitManufacturer_Apple};
  const AudioStreamBasicDescription format = {
      .mSampleRate = rate,
      .mFormatID = kAudioFormatLinearPCM,
      .mFormatFlags = kAudioFormatFlagsNativeFloatPacked,
      .mBytesPerPacket = sizeof(float),
      .mFramesPerPacket = 1,
      .mBytesPerFrame = sizeof(float),
      .mChannelsPerFrame = 1,
      .mBitsPerChannel = 32};
  const AURenderCallbackStruct recorder = {record, audio};
  const AURenderCallbackStruct player = {play, audio};
  const UInt32 on = 1;
  const struct {
    AudioUnitPropertyID property;
    AudioUnitScope scope;
    AudioUnitElement element;
    const void* value;
    UInt32 size;
  } settings[] = {
      // clang-format off
      {kAudioOutputUnitProperty_EnableIO, kAudioUnitScope_Input, kMicrophone, &on, sizeof(on)},
      {kAudioUnitProperty_StreamFormat, kAudioUnitScope_Output, kMicrophone, &format, sizeof(format)},
      {kAudioOutputUnitProperty_SetInputCallback, kAudioUnitScope_Global, kMicrophone, &recorder, sizeof(recorder)},
      {kAudioUnitProperty_StreamFormat, kAudioUnitScope_Input, kLoudspeaker, &format, sizeof(format)},
      {kAudioUnitProperty_SetRenderCallback, kAudioUnitScope_Input, kLoudspeaker, &player, sizeof(player)},
      // clang-format on
  };

  const AudioComponent component = AudioComponentFindNext(NULL, &kind);
  if (component == NULL) {
    return kAudioUnitErr_FailedInitialization;
  }
  OSStatus status = AudioComponentInstanceNew(component, &audio->unit);
  for (size_t i = 0; i < sizeof(settings) / sizeof(settings[0]); ++i) {
    if (status == noErr && (microphone || settings[i].element != kMicrophone)) {
      status = AudioUnitSetProperty(
          audio->unit,
          settings[i].property,
          settings[i].scope,
          settings[i].element,
          settings[i].value,
          settings[i].size);
    }
  }
  if (status == noErr) {
    status = AudioUnitInitialize(audio->unit);
  }
  return status == noErr ? AudioOutputUnitStart(audio->unit) : status;
}

int32_t moshi_audio_open(
    moshi_live* live,
    int32_t sample_rate,
    int32_t microphone,
    moshi_audio** audio) {
  *audio = calloc(1, sizeof(moshi_audio));
  if (*audio == NULL) {
    return kAudio_MemFullError;
  }
  (*audio)->live = live;
  const OSStatus status = start(*audio, sample_rate, microphone);
  if (status != noErr) {
    moshi_audio_close(*audio);
    *audio = NULL;
  }
  return status;
}

void moshi_audio_close(moshi_audio* audio) {
  if (audio != NULL && audio->unit != NULL) {
    AudioOutputUnitStop(audio->unit);
    AudioUnitUninitialize(audio->unit);
    AudioComponentInstanceDispose(audio->unit);
  }
  free(audio);
}
