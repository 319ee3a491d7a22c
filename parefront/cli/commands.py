"""The commands. Each calls one function of the Python API, and its docstring is its --help text."""

import json
from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Argument, Option

import parefront
from parefront.api.options import BenchmarkOptions, WorkloadOptions, check_format_has_destination
from parefront.cli.exit_codes import ExitCode, get_measurement_exit_code, get_selection_exit_code
from parefront.cli.options import (
    FormatOption,
    JsonOption,
    ModelArgument,
    OutputOption,
    RequireOption,
    StudyOption,
    TrustRemoteCodeOption,
    VerboseOption,
    add_benchmark_flags,
    select_workload_options,
)
from parefront.cli.printing import print_dry_runs, print_frames, print_inspection, print_result
from parefront.core.logs import get_version, log_to_console

app = typer.Typer(
    help=parefront.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"parefront {get_version('parefront')}")
        raise typer.Exit


@app.callback()
def configure_logging(
    context: typer.Context,
    verbose: VerboseOption = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    context.with_resource(log_to_console(verbose))


@app.command("run")
@add_benchmark_flags
def run_recipes(
    model: ModelArgument,
    recipes: Annotated[
        list[str], Option("--recipe", help="A preset (identity, int8) or a YAML recipe file. Repeatable.")
    ],
    output_directory: OutputOption = None,
    save_directory: Annotated[
        Path | None,
        Option("--save", help="Save the variant in this directory, or several in a subdirectory each."),
    ] = None,
    export_format: FormatOption = None,
    requirements: RequireOption = None,
    ablate: Annotated[
        bool, Option("--ablate", help="Also measure each method's contribution to speed-up and loss.")
    ] = False,
    fresh: Annotated[
        bool, Option("--fresh", help="Measure again, even if --out has the results of an identical run.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the modules that each recipe would change, and build nothing.")
    ] = False,
    as_json: JsonOption = False,
    **options: Unpack[BenchmarkOptions],
) -> None:
    """Build a variant from each recipe, and measure its latency and quality against the original."""
    if dry_run:
        check_format_has_destination(export_format, save_directory)
        workload_options = select_workload_options(options)
        frames = {recipe: parefront.dry_run(model, recipe, **workload_options) for recipe in recipes}
        print_dry_runs(frames, as_json)
        return
    comparison = parefront.run_recipe(
        model,
        recipes,
        out=output_directory,
        save=save_directory,
        format=export_format,
        require=requirements or (),
        ablate=ablate,
        fresh=fresh,
        **options,
    )
    print_result(comparison, as_json)
    raise typer.Exit(get_measurement_exit_code(comparison))


@app.command("search")
@add_benchmark_flags
def search_front(
    model: ModelArgument,
    study: StudyOption = None,
    trials: Annotated[
        int | None, Option(help="Total number of trials, including those of earlier invocations.")
    ] = None,
    budget: Annotated[
        str | None, Option(help="Time limit of this invocation, such as 1h (10m, unless --trials is set).")
    ] = None,
    output_directory: OutputOption = None,
    requirements: RequireOption = None,
    promoted_names: Annotated[
        list[str] | None, Option("--promote", help="An earlier trial to measure as a finalist. Repeatable.")
    ] = None,
    cluster: Annotated[
        str | None, Option(help="Address of a Dask scheduler, whose workers run the trials.")
    ] = None,
    storage: Annotated[
        str | None, Option(help="URL of an Optuna database (study.db in the output directory).")
    ] = None,
    as_json: JsonOption = False,
    **options: Unpack[BenchmarkOptions],
) -> None:
    """Search for the quality-latency Pareto front. Repeat the command to resume."""
    comparison = parefront.run_study(
        model,
        study,
        trials=trials,
        budget=budget,
        out=output_directory,
        require=requirements or (),
        promote=promoted_names or (),
        cluster=cluster,
        storage=storage,
        **options,
    )
    print_result(comparison, as_json)
    raise typer.Exit(get_selection_exit_code(comparison))


@app.command("compare")
def compare_results(
    sources: Annotated[list[Path], Argument(help="Output directories, or tables of scores.")],
    maximize: Annotated[list[str] | None, Option(help="A metric to maximize. Repeatable.")] = None,
    minimize: Annotated[list[str] | None, Option(help="A metric to minimize. Repeatable.")] = None,
    requirements: RequireOption = None,
    weights: Annotated[
        str | None, Option(help="Add the metric `weighted` with these weights, such as a=0.6,b=0.4.")
    ] = None,
    scale: Annotated[str, Option(help="How --weights normalizes each metric: minmax or none.")] = "minmax",
    across: Annotated[
        list[str] | None,
        Option(help="A condition that may differ between records, such as batch_size. Repeatable."),
    ] = None,
    prefer: Annotated[
        str | None,
        Option(help="Add win, tie and loss rates against the original, by this per-sample metric."),
    ] = None,
    vote_paths: Annotated[
        list[Path] | None, Option("--votes", help="A file of votes exported from the report. Repeatable.")
    ] = None,
    request_count: Annotated[
        int,
        Option("--requests", min=1, help="Number of requests for which to project time, cost and energy."),
    ] = 1_000_000,
    report_paths: Annotated[
        list[Path] | None,
        Option("--report", help="Write a .html, .csv, .md, .json, .png, .svg or .pdf file. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Print the Pareto front of stored results or of a table of scores, and recommend a variant."""
    comparison = parefront.compare(
        *sources,
        maximize=maximize or (),
        minimize=minimize or (),
        require=requirements or (),
        weights=weights,
        scale=scale,
        across=across or (),
        prefer=prefer,
        votes=vote_paths or (),
        requests=request_count,
    )
    for report_path in report_paths or ():
        comparison.write(report_path)
        comparison = comparison.with_report(report_path)
    print_result(comparison, as_json)
    raise typer.Exit(get_selection_exit_code(comparison))


@app.command("save")
def save_variant(
    results: Annotated[Path, Argument(help="The output directory of a run or search.")],
    directory: Annotated[Path, Argument(help="A new or empty directory to save the variant in.")],
    variant: Annotated[
        str | None, Option(help="Name of the variant. The default is the one that compare recommends.")
    ] = None,
    export_format: FormatOption = None,
    requirements: RequireOption = None,
    model: Annotated[str | None, Option(help="Location of the original model, if it has moved.")] = None,
    data: Annotated[str | None, Option(help="Location of the data, if it has moved.")] = None,
    trust_remote_code: TrustRemoteCodeOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Rebuild a measured variant, and save it with a model card that lists its metrics."""
    overrides = WorkloadOptions(trust_remote_code=trust_remote_code)
    if data:
        overrides["data"] = data
    variant_name = parefront.save(
        results,
        directory,
        variant=variant,
        format=export_format,
        require=requirements or (),
        model=model,
        verbose=verbose,
        **overrides,
    )
    if not variant_name:
        raise typer.Exit(ExitCode.FAILURE)
    print(f"{variant_name} is saved in {directory}.")


@app.command("sensitivity")
@add_benchmark_flags
def measure_sensitivity(
    model: ModelArgument,
    study: StudyOption = None,
    output_directory: OutputOption = None,
    as_json: JsonOption = False,
    **options: Unpack[BenchmarkOptions],
) -> None:
    """Estimate the quality loss and latency saving of compressing each group of modules."""
    frame = parefront.sensitivity(model, study, out=output_directory, **options)
    print_frames({"sensitivity": frame}, as_json)


@app.command("inspect")
@add_benchmark_flags
def inspect_model(
    model: ModelArgument, as_json: JsonOption = False, **options: Unpack[BenchmarkOptions]
) -> None:
    """List the roles and blocks with their fractions of parameters and time, and the applicable methods."""
    print_inspection(parefront.inspect(model, **select_workload_options(options)), as_json)


@app.command("methods")
def print_method_reference(
    schema: Annotated[
        bool, Option("--schema", help="Print the JSON Schema of a recipe instead, for editors.")
    ] = False,
) -> None:
    """Print the reference of all compression methods, in Markdown."""
    from parefront.recipes.reference import create_json_schema, format_reference

    print(json.dumps(create_json_schema(), indent=1) if schema else format_reference().rstrip())


@app.command("score")
@add_benchmark_flags
def score_recipes(
    model: ModelArgument,
    recipes: Annotated[
        list[str] | None,
        Option("--recipe", help="A preset or a YAML recipe file. Repeatable. Omit it to score the original."),
    ] = None,
    output_directory: OutputOption = None,
    requirements: RequireOption = None,
    as_json: JsonOption = False,
    **options: Unpack[BenchmarkOptions],
) -> None:
    """Measure quality without timing. With --metric, compute only those metrics."""
    comparison = parefront.score(
        model, recipes or (), out=output_directory, require=requirements or (), **options
    )
    print_result(comparison, as_json)
    raise typer.Exit(get_measurement_exit_code(comparison))
