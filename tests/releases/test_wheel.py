"""The distribution, installed outside the checkout. It borrows the dependencies that are installed here."""

import ast
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.deployment import clean_environment

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def call(*command, cwd):
    environment = {name: value for name, value in clean_environment().items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(what, folder):
    """Gives the new site-packages. A borrowed folder's .pth files, which name the checkout, go unread."""
    venv.create(folder / "venv")
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(folder / "venv/bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", what, cwd=folder)
    return packages


def files_of(packages):
    return {
        path.relative_to(package.parent): path.read_bytes()
        for package in packages
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def check(packages, folder):
    installed = [path for path in packages.glob("reidloop*") if not path.suffix]
    assert files_of(installed) == files_of(ROOT / package for package in PACKAGES)
    imported = call(folder / "venv/bin/python", "-c", "import reidloop; print(reidloop.__file__)", cwd=folder)
    assert Path(imported.strip()).is_relative_to(packages)
    assert "up to date" in call(folder / "venv/bin/reidloop", "migrate", "--home=home", cwd=folder)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=ROOT)
    return install(*folder.glob("*.whl"), folder), folder


def test_the_wheel_holds_every_file_and_runs(from_wheel):
    check(*from_wheel)


def test_the_wheels_demo_learns_two_sites_and_finds_its_visitor(from_wheel):
    _, folder = from_wheel
    output = call(folder / "venv/bin/reidloop", "demo", "--exit", cwd=folder)
    assert "Version 1 is live" in output
    assert "Version 2 is live" in output
    assert output.count("purged") == 2
    best = output[output.index("score") :].splitlines()[2]
    assert "visitor-7" in best


@pytest.mark.slow
def test_a_git_url_installs_the_same(tmp_path):
    repository = tmp_path / "repository"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, repository / package)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "--message=Release"]):
        call("git", *author, *command, cwd=repository)
    check(install(f"git+{repository.as_uri()}", tmp_path), tmp_path)


def test_the_code_imports_only_what_a_plain_install_brings():
    """The borrowed dependencies include those for development, and would hide a missing one."""
    brought, wanted = set(), [*map(Requirement, PROJECT["project"]["dependencies"])]
    while wanted:
        one = wanted.pop()
        if (name := canonicalize_name(one.name)) not in brought:
            brought.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            wanted += [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    records = (metadata.distribution(name).read_text("RECORD").splitlines() for name in brought)
    modules = {line.partition("/")[0].partition(".")[0] for record in records for line in record}
    imported = set()
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            imported |= {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
            imported |= {node.module} if isinstance(node, ast.ImportFrom) else set()
    ours = {Path(package).name for package in PACKAGES}
    assert {name.partition(".")[0] for name in imported} - ours - sys.stdlib_module_names <= modules
