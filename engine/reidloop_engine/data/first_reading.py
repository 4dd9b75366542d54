"""How version 0.1 read an upload, for the jobs that it left unfinished.

An import resumes by counting rows, and an erasure must find the people who were learned. So these rows and
their order never change, even where they are wrong.
"""

from reidloop_engine.data.archives import Files
from reidloop_engine.data.folder_levels import Tree, UnknownLayoutError
from reidloop_engine.data.folders import PathPattern, read_by_pattern
from reidloop_engine.data.listing import Listing
from reidloop_engine.data.published import Folders, detect, read_pattern

# Only a migration gives a job one of these layouts.
BEGUN = "begun-by-0.1"
QUEUED = "queued-by-0.1"  # as today, but with no question where 0.1 may have been right
PATTERN_BY_LEVELS = {1: "{person}/*", 2: "{person}/{camera}/*"}


def read_as_at_first(files: Files, folders: Folders) -> Listing:
    if published := detect(files, folders, as_at_first=True):
        listing = read_pattern(published, files, folders)
    else:
        tree = Tree.of(folders)
        if (pattern := PATTERN_BY_LEVELS.get(len(tree.levels) - tree.root)) is None:
            raise UnknownLayoutError(f"no person can be read from a path such as {tree.example!r}")
        listing = read_by_pattern(PathPattern(pattern), folders)
        listing.layout = "folders"
    listing.warnings.append(
        "Version 0.1 took this upload, so its paths were read by that version's rules. Check the examples."
    )
    return listing
