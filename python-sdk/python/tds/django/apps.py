from django.apps import AppConfig


class TdsConfig(AppConfig):  # type: ignore[misc]
    """It has no models. It is installed for the command `tds_worker`."""

    name = "tds.django"
    label = "tds"
    verbose_name = "tds"
