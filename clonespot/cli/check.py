"""The `check` command: run both stages in this process."""

from threading import Event, Semaphore
lazy from concurrent.futures import ThreadPoolExecutor

from clonespot.cli import batch
lazy from clonespot.media import masks
lazy from clonespot.media.errors import MediaError
lazy from clonespot.media.pillow_config import configure_pillow
lazy from clonespot.media.sources import open_source, read_frame
lazy from clonespot.media.timeline import FramePosition
lazy from clonespot.models.process import configure_process
lazy from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline, describe_crash
lazy from clonespot.results import MODEL_STAGES
lazy from clonespot.settings import load_settings

MAX_BUFFERED_REPORTS = 2000  # files that may complete ahead of an unfinished earlier one
MAX_OVERLAY_THREADS = 4  # each may hold an image at native size


def check(
    paths: batch.PathsArgument,
    as_json: batch.JsonOption = False,
    output_directory: batch.OutputDirectoryOption = None,
    thorough: batch.ThoroughOption = False,
    sample_fps: batch.SampleFpsOption = None,
) -> None:
    """Examine images and videos in this process, with no servers."""

    files = batch.find_files(paths, output_directory)
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    settings = load_settings()
    configure_pillow()
    configure_process(settings.threads)
    pipeline = Pipeline.load(settings)
    options = AnalysisOptions(settings.threshold, thorough, sample_fps)
    overlay_slots = Semaphore(MAX_OVERLAY_THREADS)
    progress_callbacks: dict[str, batch.ProgressCallback] = {}
    cancelled = Event()

    def check_file(path: str) -> batch.FileReport:
        def report_progress(fraction: float) -> None:
            if callback := progress_callbacks.get(path):
                callback(fraction)

        try:
            with batch.require_regular_file(path).open("rb") as file:
                analysis = pipeline.analyze_file(file, options, report_progress)
                result, frame = analysis.result, analysis.strongest_frame
                if not (output_directory and (mask := analysis.mask_png)):
                    return result.model_dump(mode="json")
                position = FramePosition(frame.index, frame.timestamp_ms)
                with overlay_slots:
                    pixels = read_frame(open_source(file), position, masks.MAX_OVERLAY_PIXELS)
                    overlay = masks.encode_jpeg(masks.draw_overlay(pixels, mask, result.clones))
        except MediaError as error:
            return batch.build_error_report(error.code, error.message)
        except OSError as error:
            return batch.build_unreadable_report(error)
        except Exception as error:
            return batch.build_error_report(**describe_crash(error).model_dump())
        saved_paths = batch.save_result_images(output_directory, path, mask, overlay)
        return result.model_dump(mode="json") | saved_paths

    def raise_if_cancelled() -> None:
        if cancelled.is_set():
            raise KeyboardInterrupt

    def wait_for_report(path: str, on_progress: batch.ProgressCallback) -> batch.FileReport:
        progress_callbacks.clear()
        progress_callbacks[path] = on_progress
        return next(reports)

    pipeline.on_frame = raise_if_cancelled
    pool = ThreadPoolExecutor(pipeline.get_concurrency(*MODEL_STAGES))
    try:
        reports = pool.map(check_file, files, buffersize=MAX_BUFFERED_REPORTS)
        batch.print_reports(files, wait_for_report, as_json)
    finally:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)
