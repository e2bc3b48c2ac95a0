/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

import android.media.AudioDeviceInfo;
import android.media.AudioManager;
import android.os.Build;
import java.util.Arrays;
import java.util.List;

/** Where a call is heard. Left alone, the system would choose the earpiece over the loudspeaker. */
@SuppressWarnings("deprecation") // What Android 12 replaced.
class CallRoute {
  /** Best first. */
  private static final int[] TYPES = {
    AudioDeviceInfo.TYPE_WIRED_HEADSET,
    AudioDeviceInfo.TYPE_WIRED_HEADPHONES,
    AudioDeviceInfo.TYPE_USB_HEADSET,
    AudioDeviceInfo.TYPE_HEARING_AID,
    CallRoute12.TYPE_BLE_HEADSET,
    AudioDeviceInfo.TYPE_BLUETOOTH_SCO,
    AudioDeviceInfo.TYPE_BUILTIN_SPEAKER
  };

  final AudioManager manager;

  CallRoute(AudioManager manager) {
    this.manager = manager;
  }

  static CallRoute of(AudioManager manager) {
    return Build.VERSION.SDK_INT >= 31 ? new CallRoute12(manager) : new CallRoute(manager);
  }

  /** Null if there is none. */
  final AudioDeviceInfo best() {
    List<AudioDeviceInfo> devices = devices();
    for (int type : TYPES) {
      for (AudioDeviceInfo device : devices) {
        if (device.getType() == type) {
          return device;
        }
      }
    }
    return null;
  }

  List<AudioDeviceInfo> devices() {
    return Arrays.asList(manager.getDevices(AudioManager.GET_DEVICES_OUTPUTS));
  }

  void use(AudioDeviceInfo device) {
    manager.setSpeakerphoneOn(device.getType() == AudioDeviceInfo.TYPE_BUILTIN_SPEAKER);
    if (device.getType() == AudioDeviceInfo.TYPE_BLUETOOTH_SCO) {
      manager.startBluetoothSco();
      manager.setBluetoothScoOn(true);
    }
  }

  void clear() {
    manager.setBluetoothScoOn(false);
    manager.stopBluetoothSco();
    manager.setSpeakerphoneOn(false);
  }
}
