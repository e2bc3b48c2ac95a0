<?xml version="1.0" encoding="utf-8"?>
<!--
  Copyright (c) the executorch-moshi authors.

  This source code is licensed under the BSD-style license found in the
  LICENSE file in the root directory of this source tree.
-->
<!-- Only a list of what the tests fetch from Maven Central. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>executorch.moshi</groupId>
  <artifactId>test-tools</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.robolectric</groupId>
      <artifactId>robolectric</artifactId>
      <version>4.14.1</version>
      <exclusions>
        <!-- Only Google's repository has these. stand_ins.py has what is used of them. -->
        <exclusion>
          <groupId>androidx.test</groupId>
          <artifactId>*</artifactId>
        </exclusion>
        <exclusion>
          <groupId>androidx.test.espresso</groupId>
          <artifactId>*</artifactId>
        </exclusion>
        <!-- Native graphics and SQLite. -->
        <exclusion>
          <groupId>org.robolectric</groupId>
          <artifactId>nativeruntime-dist-compat</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>junit</groupId>
      <artifactId>junit</artifactId>
      <version>4.13.2</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <executions>
          <execution>
            <id>fetch</id>
            <phase>validate</phase>
            <goals>
              <goal>copy</goal>
              <goal>copy-dependencies</goal>
            </goals>
          </execution>
        </executions>
        <configuration>
          <outputDirectory>${jars}</outputDirectory>
          <artifactItems>
            <!-- The framework, at compileSdk. Robolectric looks for its resources under this name. -->
            <artifactItem>
              <groupId>org.robolectric</groupId>
              <artifactId>android-all</artifactId>
              <version>15-robolectric-12650502</version>
              <destFileName>android-all-instrumented-15-robolectric-12650502-i7.jar</destFileName>
            </artifactItem>
            <!-- The same at each minSdk, as Robolectric runs it. -->
            <artifactItem>
              <groupId>org.robolectric</groupId>
              <artifactId>android-all-instrumented</artifactId>
              <version>12-robolectric-7732740-i7</version>
            </artifactItem>
            <artifactItem>
              <groupId>org.robolectric</groupId>
              <artifactId>android-all-instrumented</artifactId>
              <version>9-robolectric-4913185-2-i7</version>
            </artifactItem>
          </artifactItems>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
