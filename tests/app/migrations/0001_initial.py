import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                (
                    "id",
                    models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                ),
                ("text", models.TextField()),
                (
                    "previous",
                    models.ForeignKey(null=True, on_delete=django.db.models.deletion.DO_NOTHING, to="app.entry"),
                ),
            ],
        ),
    ]
