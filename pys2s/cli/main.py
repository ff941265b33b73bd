import typer
from pys2s.cli.flags import expand_dataclasses
from pys2s.cli.train import train
app = typer.Typer()
app.command()(expand_dataclasses(train))
@app.command()
def info(): pass
def main(): app()
