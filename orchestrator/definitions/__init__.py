"""What `@task` declares and how a call is checked. Nothing here needs Django to be set up."""
