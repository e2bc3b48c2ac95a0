# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What every writer of a bundle must make of the folder that it is given.

A writer is `put(folder)`, which puts `bundle` there and gives its error message, or "".
test_folders.py holds Python to these cases, and the apps' job holds C++.
"""

import itertools
import json
import shutil

from .delivery import MANIFEST, listed

MINE = {"voice.safetensors": b"my voice", "photos/2020/a.jpg": b"a", ".notes": b"b"}


def tree(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def fill(folder, files):
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body)
    return files


def files_of(bundle):
    return {name: (bundle / name).read_bytes() for name in listed(bundle)}


def an_old_bundle(folder, **fields):
    """It has one file that the new bundle has too, and one that it has not."""
    files = {"encoder.pte": b"old", "dropped.pte": b"old"}
    manifest = {"format_version": 1, "programs": [{}], "files": list(files)} | fields
    return fill(folder, files | {MANIFEST: json.dumps(manifest).encode()})


def holds(folder, files):
    assert tree(folder) == files and list(folder.parent.iterdir()) == [folder]


def a_new_or_empty_folder_is_taken(put, bundle, folder):
    for place in (folder / "deep/new", folder / "empty/empty"):
        if place.name == "empty":
            place.mkdir(parents=True)
        assert put(place) == ""
        holds(place, files_of(bundle))


def an_update_leaves_the_users_files_where_they_are(put, bundle, folder):
    an_old_bundle(folder)
    fill(folder, MINE | {".checked": b"the runner's"})
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("nowhere")
    folder.chmod(0o700)
    paths = [folder / name for name in ("", "photos", "empty", "link", *MINE)]
    before = [path.lstat()[:2] for path in paths]  # the mode and the inode
    assert put(folder) == ""
    holds(folder, files_of(bundle) | MINE)
    assert [path.lstat()[:2] for path in paths] == before


def a_users_file_with_a_new_files_name_is_renamed(put, bundle, folder):
    an_old_bundle(folder)
    fill(folder, {"ATTRIBUTION.md": b"mine", "ATTRIBUTION.md.old": b"also"})
    assert put(folder) == ""
    kept = {"ATTRIBUTION.md.old.old": b"mine", "ATTRIBUTION.md.old": b"also"}
    holds(folder, files_of(bundle) | kept)


def a_manifest_cannot_claim_folders_or_files_elsewhere(put, bundle, folder):
    beside = fill(folder, {"beside.txt": b"mine"})
    claims = ["photos", "photos/2020/a.jpg", "../beside.txt", "", ".", 7, "dropped.pte"]
    an_old_bundle(folder / "in", files=["encoder.pte", *claims], format_version=99)
    fill(folder / "in", MINE)
    assert put(folder / "in") == ""
    inside = {f"in/{name}": body for name, body in (files_of(bundle) | MINE).items()}
    holds(folder, beside | inside)


def a_foreign_folder_is_refused_with_the_cause(put, bundle, folder):
    fill(folder, MINE)
    message = put(folder)
    assert f"{folder} is not a bundle" in message and "no manifest.json" in message
    for manifest in [
        b'{"name": "a web app", "icons": [], "files": ["voice.safetensors"]}',
        b'{"format_version": 2, "header": {}, "files": [".notes"]}',
        b'{"format_version": 2, "programs": ["news"]}',
        b'{"format_version": 2, "programs": [], "files": [".notes"]}',
        b'{"format_version": "2", "programs": ["news"], "files": [".notes"]}',
        b'{"format_version": 2, "programs": ["news"], "files": {"a": ".notes"}}',
        b'{"format_version": true, "programs": ["news"], "files": [".notes"]}',
        b'["programs"]',
        b"",
    ]:
        fill(folder, {MANIFEST: manifest})
        message = put(folder)
        assert str(folder) in message and "manifest.json is not a bundle's" in message
        holds(folder, MINE | {MANIFEST: manifest})


def a_file_is_refused(put, bundle, folder):
    folder.write_text("mine")
    assert str(folder) in put(folder)
    assert tree(folder.parent) == {folder.name: b"mine"}


def siblings_are_left_alone(put, bundle, folder):
    siblings = {
        f"{dot}{folder.name}.{suffix}/{name}": b"mine"
        for dot in ("", ".")
        for suffix in ("replaced", "partial", "importing", "downloading", "old")
        for name in (MANIFEST, "bundle/photo.jpg", "old-bundle/photo.jpg")
    }
    fill(folder.parent, siblings)
    new = {f"{folder.name}/{name}": body for name, body in files_of(bundle).items()}
    for _ in ("a new folder", "an update"):
        assert put(folder) == ""
        assert tree(folder.parent) == siblings | new
        shutil.rmtree(folder)
        an_old_bundle(folder)


def a_link_to_a_bundle_is_written_through(put, bundle, folder):
    an_old_bundle(folder / "card/real")
    (folder / "link").symlink_to("card/real")
    assert put(folder / "link") == "" and (folder / "link").is_symlink()
    holds(folder / "card/real", files_of(bundle))


CASES = [
    a_new_or_empty_folder_is_taken,
    an_update_leaves_the_users_files_where_they_are,
    a_users_file_with_a_new_files_name_is_renamed,
    a_manifest_cannot_claim_folders_or_files_elsewhere,
    a_foreign_folder_is_refused_with_the_cause,
    a_file_is_refused,
    siblings_are_left_alone,
    a_link_to_a_bundle_is_written_through,
]


def a_kill_at_any_step_loses_nothing(survives, fail, bundle, folder):
    """`survives(folder, n)` is a writer that dies at its nth rename, if it has so many.

    `fail(folder)` is a writer that gets no new bundle together.
    """
    new = files_of(bundle)
    for step in itertools.count(1):
        old = an_old_bundle(folder)
        fill(folder, MINE)
        if survives(folder, step):
            break
        left = tree(folder)
        assert MINE.items() <= left.items()
        assert left.get(MANIFEST) != new[MANIFEST]
        fail(folder)
        holds(folder, (old if step == 1 else new) | MINE)
        shutil.rmtree(folder)
    holds(folder, new | MINE)
    assert step > len(old) + len(new)
