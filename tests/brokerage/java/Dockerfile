FROM evenhand/java AS build
WORKDIR /src
COPY . .
RUN mvn compile

FROM evenhand/java
COPY --from=build /src/target/classes /classes
CMD exec java -cp "/classes:$JAVA_LIBS/*" app.Main
