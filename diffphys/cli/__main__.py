from . import app

app(prog_name="diffphys")
