"""A minimal queue with one Celery task per job: store, insert, publish, claim, update.

It has no keys, limits, leases or results. `benchmarks.queue` runs it as a baseline.
"""

import os
import shutil
import uuid

from celery import Celery
from fastapi import FastAPI, UploadFile
from sqlalchemy import create_engine, text

engine = create_engine(os.environ["CLONESPOT_DATABASE_URL"].replace("://", "+psycopg2://", 1))
celery = Celery("plain", broker=os.environ["CLONESPOT_REDIS_URL"])
celery.conf.update(
    task_default_queue="plain", task_ignore_result=True, worker_send_task_events=True
)
api = FastAPI()


def execute_statement(statement, job_id):
    with engine.begin() as db:
        db.execute(text(statement), {"id": job_id})


@api.post("/v1/jobs", status_code=202)
def submit_job(file: UploadFile):
    job_id = str(uuid.uuid4())
    with open(os.path.join(os.environ["PLAIN_DIRECTORY"], job_id), "wb") as copy:
        shutil.copyfileobj(file.file, copy)
        copy.flush()
        os.fsync(copy.fileno())
    execute_statement("INSERT INTO plain_jobs VALUES (:id, 'queued')", job_id)
    process_job.delay(job_id)
    return {"id": job_id}


@celery.task
def process_job(job_id):
    execute_statement("UPDATE plain_jobs SET status = 'screening' WHERE id = :id", job_id)
    execute_statement("UPDATE plain_jobs SET status = 'done' WHERE id = :id", job_id)
