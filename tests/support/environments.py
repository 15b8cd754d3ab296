import sysconfig
import venv


def borrowing_environment(directory, *, with_raylab=True):
    """A virtual environment that sees this one's packages after its own."""
    venv.create(directory, symlinks=True)
    packages = next(directory.glob("lib/*/site-packages"))
    if with_raylab:
        borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        (packages / "borrowed.pth").write_text(borrow)
    return directory / "bin" / "python", packages
