ARG PYTHON_IMAGE=python:3.11-slim
FROM $PYTHON_IMAGE
WORKDIR /demo
COPY requirements.txt .
RUN python3 -m pip install --no-cache-dir --disable-pip-version-check --requirement requirements.txt
COPY agents.py .
USER nobody
CMD ["python3", "agents.py"]
