"""The bundled Django project, for those who have none of their own."""
