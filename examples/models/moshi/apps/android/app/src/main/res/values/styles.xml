<?xml version="1.0" encoding="utf-8"?>
<!--
  Copyright (c) the executorch-moshi authors.

  This source code is licensed under the BSD-style license found in the
  LICENSE file in the root directory of this source tree.
-->
<resources>
  <style name="Row" parent="">
    <item name="android:layout_width">match_parent</item>
    <item name="android:layout_height">wrap_content</item>
    <item name="android:layout_marginTop">8dp</item>
  </style>

  <style name="Cell" parent="">
    <item name="android:layout_width">0dp</item>
    <item name="android:layout_height">wrap_content</item>
    <item name="android:layout_weight">1</item>
  </style>
</resources>
