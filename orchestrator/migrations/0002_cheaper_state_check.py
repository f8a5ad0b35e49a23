from django.db import migrations

from orchestrator.models.constraints import WholeState


class Migration(migrations.Migration):
    dependencies = [("orchestrator", "0001_initial")]

    operations = [
        migrations.RemoveConstraint("task", "orchestrator_task_finished_when_final"),
        migrations.RemoveConstraint("task", "orchestrator_task_state_is_whole"),
        migrations.AddConstraint("task", WholeState(name="orchestrator_task_state_is_whole")),
    ]
