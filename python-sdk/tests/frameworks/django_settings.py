"""The settings of a Django project whose tasks and views are in django_views.py."""

SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "django_views"
INSTALLED_APPS = ["tds.django"]
MIDDLEWARE = ["tds.django.DomainMiddleware"]
DATABASES = {
    name: {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"} for name in ("default", "b")
}
TASKS = {
    "default": {"BACKEND": "tds.django.Backend", "QUEUES": ["default", "mail.bulk", "apart"]},
    "tests": {"BACKEND": "tds.django.ImmediateBackend"},
}
