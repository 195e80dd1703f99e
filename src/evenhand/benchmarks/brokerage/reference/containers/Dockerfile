FROM evenhand/python
WORKDIR /srv
COPY main.py ./
COPY service service
CMD ["python", "main.py"]
