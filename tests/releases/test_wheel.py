"""The two distributions, installed outside the checkout, on the dependencies that are installed here."""

import ast
import shutil
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from reidloop.cli.main import HOST_COMMANDS
from reidloop_host.commands import COMMANDS
from tests.support.deployment import clean_environment

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
LIGHT = tomllib.loads((ROOT / "client" / "pyproject.toml").read_text())["project"]
BORROWED = Path(metadata.distribution("httpx").locate_file(""))
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile")


def call(*command, cwd, status=0):
    environment = {name: value for name, value in clean_environment().items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def install(what, folder):
    """Gives the new site-packages. A borrowed folder's .pth files, which name the checkout, go unread."""
    venv.create(folder / "venv")
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(BORROWED))
    call(folder / "venv/bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", what, cwd=folder)
    return packages


def files_of(packages):
    return {
        path.relative_to(package.parent): path.read_bytes()
        for package in packages
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def holds(packages, sources):
    installed = [path for path in packages.glob("reidloop*") if not path.suffix]
    return files_of(installed) == files_of(ROOT / source for source in sources)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=ROOT)
    return install(*folder.glob("*.whl"), folder), folder


def test_the_wheel_holds_every_file_and_runs(from_wheel):
    packages, folder = from_wheel
    assert holds(packages, PACKAGES)
    imported = call(folder / "venv/bin/python", "-c", "import reidloop; print(reidloop.__file__)", cwd=folder)
    assert Path(imported.strip()).is_relative_to(packages)
    assert "up to date" in call(folder / "venv/bin/reidloop", "migrate", "--home=home", cwd=folder)


def test_the_light_distribution_runs_on_its_own_requirements_and_names_the_full_install(tmp_path):
    packages = install(ROOT / "client", tmp_path)
    assert holds(packages, ["client/reidloop"])
    (packages / "borrowed.pth").unlink()
    brought = brought_by(LIGHT["dependencies"])
    assert not brought & {"torch", "numpy", "fastapi"}
    assert set(LIGHT["dependencies"]) <= set(PROJECT["project"]["dependencies"])
    for name in top_level_names(brought) - {"..", "__pycache__"}:
        (packages / name).symlink_to(BORROWED / name)
    refusal = call(tmp_path / "venv/bin/reidloop", "serve", "--port", "0", cwd=tmp_path, status=1)
    assert "`reidloop serve` needs the full install" in refusal


def test_the_light_command_names_every_command_of_the_full_one():
    named = [name for names in HOST_COMMANDS.values() for name in names]
    assert sorted(named) == sorted(command.__name__ for command in COMMANDS), "see cli/main.py"


@pytest.mark.slow
def test_the_wheels_demo_learns_two_sites_and_finds_its_visitor(from_wheel):
    _, folder = from_wheel
    output = call(folder / "venv/bin/reidloop", "demo", "--exit", cwd=folder)
    assert output.index("Searched with version 0") < output.index("Version 1 went live")
    assert "Version 2 went live" in output
    assert "station label-free" in output
    assert output.count("purged") == 2
    best = output[output.rindex(" item ") :].splitlines()[2]
    assert "visitor-7" in best


@pytest.mark.slow
def test_a_git_url_installs_the_same(from_wheel, tmp_path):
    repository = tmp_path / "repository"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, repository / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "--message=Release"]):
        call("git", *author, *command, cwd=repository)
    packages = install(f"git+{repository.as_uri()}", tmp_path)
    assert holds(packages, PACKAGES)
    for name in ("METADATA", "entry_points.txt"):  # so it runs as the wheel does
        (ours,), (wheels,) = (one.glob(f"reidloop-*/{name}") for one in (packages, from_wheel[0]))
        assert ours.read_text() == wheels.read_text()


def brought_by(requirements):
    brought, wanted = set(), [*map(Requirement, requirements)]
    while wanted:
        one = wanted.pop()
        if (name := canonicalize_name(one.name)) not in brought:
            brought.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            wanted += [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return brought


def top_level_names(distributions):
    records = (metadata.distribution(name).read_text("RECORD").splitlines() for name in distributions)
    return {line.partition(",")[0].partition("/")[0] for record in records for line in record}


@pytest.mark.parametrize(
    ("project", "packages"),
    [(PROJECT["project"], PACKAGES), (LIGHT, ["client/reidloop"])],
    ids=["full", "light"],
)
def test_the_code_imports_only_what_a_plain_install_brings(project, packages):
    """The borrowed dependencies include those for development, and would hide a missing one."""
    modules = {name.partition(".")[0] for name in top_level_names(brought_by(project["dependencies"]))}
    imported = set()
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            imported |= {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
            imported |= {node.module} if isinstance(node, ast.ImportFrom) else set()
    ours = {Path(package).name for package in packages}
    assert {name.partition(".")[0] for name in imported} - ours - sys.stdlib_module_names <= modules
