FROM evenhand/python
WORKDIR /app
COPY main.py ./
COPY tally ./tally
CMD ["python", "main.py"]
