# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What Robolectric calls in androidx.test:monitor, which Maven Central lacks.

It only reports to these, for Espresso's sake, so they do nothing.
"""

_APP = "android.app"
_LIFE = "androidx.test.runner.lifecycle"
_INTENT = "androidx.test.runner.intent"
_INNER = "androidx.test.internal.runner"


def _monitor(package, inner, name, signal):
    return {
        f"{package}.{name}": "interface {name} {}",
        f"{package}.{name}Registry": "class {name} {"
        f" public static void registerInstance({name} monitor) {{}} }}",
        f"{_INNER}.{inner}.{name}Impl": "class {name}"
        f" implements {package}.{name} {{ public void {signal} {{}} }}",
    }


CLASSES = {
    "androidx.test.platform.app.InstrumentationRegistry": "class {name} { public static"
    f" void registerInstance({_APP}.Instrumentation i, android.os.Bundle b) {{}} }}",
    f"{_INTENT}.IntentStubberRegistry": "class {name} {"
    " public static boolean isLoaded() { return false; } }",
    f"{_LIFE}.ApplicationStage": "enum {name} { PRE_ON_CREATE, CREATED }",
    f"{_LIFE}.Stage": "enum {name} { PRE_ON_CREATE, CREATED, STARTED, RESUMED,"
    " PAUSED, STOPPED, RESTARTED, DESTROYED }",
    **_monitor(
        _LIFE,
        "lifecycle",
        "ActivityLifecycleMonitor",
        f"signalLifecycleChange({_LIFE}.Stage s, {_APP}.Activity a)",
    ),
    **_monitor(
        _LIFE,
        "lifecycle",
        "ApplicationLifecycleMonitor",
        f"signalLifecycleChange({_APP}.Application a, {_LIFE}.ApplicationStage s)",
    ),
    **_monitor(
        _INTENT, "intent", "IntentMonitor", "signalIntent(android.content.Intent i)"
    ),
}


def write_stand_ins(folder):
    for full_name, body in CLASSES.items():
        package, _, name = full_name.rpartition(".")
        path = folder / f"{name}.java"
        path.write_text(f"package {package}; public {body.replace('{name}', name)}")
        yield path
