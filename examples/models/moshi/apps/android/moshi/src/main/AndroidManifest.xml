<?xml version="1.0" encoding="utf-8"?>
<!--
  Copyright (c) the executorch-moshi authors.

  This source code is licensed under the BSD-style license found in the
  LICENSE file in the root directory of this source tree.
-->
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
  <application>
    <!-- Qualcomm's way to the NPU, which a QNN build loads. -->
    <uses-native-library android:name="libcdsprpc.so" android:required="false" />
  </application>
</manifest>
