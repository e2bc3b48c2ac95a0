/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

import android.annotation.TargetApi;
import android.media.AudioDeviceInfo;
import android.media.AudioManager;
import java.util.List;

/** The same from Android 12 on. All that is newer than the library's minSdk is here. */
@TargetApi(31)
final class CallRoute12 extends CallRoute {
  static final int TYPE_BLE_HEADSET = AudioDeviceInfo.TYPE_BLE_HEADSET;

  CallRoute12(AudioManager manager) {
    super(manager);
  }

  @Override
  List<AudioDeviceInfo> devices() {
    return manager.getAvailableCommunicationDevices();
  }

  @Override
  void use(AudioDeviceInfo device) {
    manager.setCommunicationDevice(device);
  }

  @Override
  void clear() {
    manager.clearCommunicationDevice();
  }
}
