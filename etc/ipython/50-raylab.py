"""Make RayLab's magics known to IPython. Nothing is imported until one of them is used."""


def _register_raylab_magics() -> None:
    from IPython import get_ipython

    for name in ("ray_init", "ray_status", "ray_shutdown", "ray_job", "ray_submit"):
        get_ipython().magics_manager.register_lazy(name, "raylab_ext")


_register_raylab_magics()
del _register_raylab_magics
