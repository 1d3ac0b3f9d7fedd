"""A skill's files in memory, read from a folder or a ZIP within fixed bounds."""

import hashlib
import io
import os
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from madang.core.errors import MadangError
from madang.formats.front_matter import parse_document
from madang.skills.skill import FILE_NAMES, MAX_FILE_BYTES, Skill, folded, skill_of
from madang.system.files import decode_text, read_bytes

MAX_BYTES = 50 << 20
MAX_FILES = 5000
MAX_ARCHIVE_BYTES = 200 << 20  # a repository may hold much besides the skill
_MAX_DEPTH = 20
_MAX_NAME_BYTES = 255
_MAX_SEARCHED = 100_000
_UNPACK = "Unpack it, and install the folder."
_LEFT_OUT = frozenset({".git", ".clawhub", ".clawdhub", "__MACOSX", "__pycache__", ".DS_Store", ".env"})


@dataclass
class Package:
    """The files of one skill."""

    folder: str  # the name of the folder that it came in
    files: dict[str, bytes] = field(default_factory=dict)
    executable: set[str] = field(default_factory=set)
    _size: int = 0

    def add(self, name: str, content: bytes, mode: int) -> None:
        self._size += len(content)
        if self._size > MAX_BYTES or len(self.files) >= MAX_FILES:
            raise MadangError(f"The skill is too large: the limits are {MAX_BYTES >> 20} MB and {MAX_FILES:,} files.")
        self.files[name] = content
        if mode & stat.S_IXUSR:
            self.executable.add(name)

    @property
    def room(self) -> int:
        return MAX_BYTES - self._size

    @cached_property
    def main_file(self) -> str:
        found = next((name for wanted in FILE_NAMES for name in sorted(self.files) if name.lower() == wanted), None)
        if found is None:
            raise MadangError(f"{self.folder} holds no SKILL.md.")
        return found

    @cached_property
    def skill(self) -> Skill:
        raw = self.files[self.main_file]
        if len(raw) > MAX_FILE_BYTES:
            raise MadangError(f"Its SKILL.md has {len(raw):,} bytes, over the limit of {MAX_FILE_BYTES:,}.")
        skill = skill_of(parse_document(decode_text(raw, self.main_file)), Path(self.folder, self.main_file))
        if skill.error:
            raise MadangError(skill.error)
        return skill

    @property
    def digest(self) -> str:
        total = hashlib.sha256()
        for name in sorted(self.files):
            total.update(os.fsencode(name) + b"\0" + hashlib.sha256(self.files[name]).digest())
        return total.hexdigest()

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(content)
                os.fchmod(file.fileno(), 0o755 if name in self.executable else 0o644)


def from_folder(folder: Path, pick: str | None = None) -> Package:
    """The skill that is the folder, or the one that it holds."""
    folder = folder.resolve()
    inner = _chosen([str(path.relative_to(folder)) for path in _walk(folder)], pick, str(folder))
    root = folder / inner
    package = Package(root.name)
    for path in _walk(root):
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(folder)):
            raise MadangError(f"{path} is a link to a folder or to something outside {folder}. Put a copy there.")
        package.add(str(path.relative_to(root)), read_bytes(path, MAX_BYTES), path.stat().st_mode)
    return package


def _walk(folder: Path) -> Iterator[Path]:
    seen = 0
    for place, folders, files in os.walk(folder):
        if (seen := seen + len(folders) + len(files)) > _MAX_SEARCHED:
            raise MadangError(f"{folder} holds over {_MAX_SEARCHED:,} files and folders. Name the skill's own folder.")
        folders[:] = sorted(name for name in folders if name not in _LEFT_OUT)
        links = [name for name in folders if Path(place, name).is_symlink()]
        yield from (Path(place, name) for name in sorted(files + links) if name not in _LEFT_OUT)


def from_zip(raw: bytes, label: str, pick: str | None = None) -> Package:
    """`label` names the folder of a skill that stands at the archive's root."""
    try:
        # macOS writes names in UTF-8 and does not say so.
        with zipfile.ZipFile(io.BytesIO(raw), metadata_encoding="utf-8") as archive:
            return _unpacked(archive, label, pick)
    except UnicodeDecodeError:
        raise MadangError(f"The names in {label} are not in UTF-8. {_UNPACK}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise MadangError(f"{label} is not a ZIP archive that can be read: {error}. {_UNPACK}") from None


def _unpacked(archive: zipfile.ZipFile, label: str, pick: str | None) -> Package:
    members = [(_safe_name(info.filename), info) for info in archive.infolist() if not info.is_dir()]
    members = [(name, info) for name, info in members if _LEFT_OUT.isdisjoint(name.parts)]
    inner = PurePosixPath(_chosen([str(name) for name, _ in members], pick, label))
    package = Package(inner.name or label)
    taken = set()
    for name, info in members:
        if not name.is_relative_to(inner):
            continue
        mode = info.external_attr >> 16
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
            raise MadangError(f"Refused: {name} in the archive is a link or a device, not a file.")
        # Other methods decompress a whole block at once, however large it is.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MadangError(f"Refused: {name} in the archive is not stored or deflated. Pack it as a plain ZIP.")
        if (spelling := str(name).casefold()) in taken:
            raise MadangError(f"Refused: the archive holds {name} twice.")
        taken.add(spelling)
        with archive.open(info) as file:
            package.add(str(name.relative_to(inner)), file.read(package.room + 1), mode)
    folders = {str(folder).casefold() for name in package.files for folder in PurePosixPath(name).parents}
    if both := next((name for name in package.files if name.casefold() in folders), None):
        raise MadangError(f"Refused: the archive holds {both} as a file and as a folder.")
    return package


def _safe_name(name: str) -> PurePosixPath:
    path = PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts or path.parts[0].endswith(":"):
        raise MadangError(f"Refused: {name!r} in the archive would be written outside the skill's folder.")
    if len(path.parts) > _MAX_DEPTH:
        raise MadangError(f"Refused: the archive nests folders more than {_MAX_DEPTH} deep.")
    if any(len(part.encode()) > _MAX_NAME_BYTES for part in path.parts):
        raise MadangError(f"Refused: the name {name[:40]!r}... in the archive is too long for a file.")
    return path


def _chosen(names: Collection[str], pick: str | None, label: str) -> PurePosixPath:
    """The folder of the one skill among these files, or of the one that was picked by folder name or path."""
    paths = [PurePosixPath(name) for name in names]
    for file_name in FILE_NAMES:
        if folders := {path.parent for path in paths if path.name.lower() == file_name}:
            break
    else:
        raise MadangError(f"{label} holds no SKILL.md.")
    outermost = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    matches = outermost
    if pick:
        exact = [folder for folder in folders if folder == PurePosixPath(pick.strip("/"))]
        matches = exact or sorted(folder for folder in folders if folded(folder.name or label) == folded(pick))
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(map(str, (matches or outermost)[:40]))
    raise MadangError(f"{label} holds {'several' if matches else 'other'} skills. Choose one with --skill: {listed}.")
