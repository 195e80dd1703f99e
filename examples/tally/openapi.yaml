openapi: 3.1.0
info: {title: Tally, version: "1"}
paths:
  /health:
    get:
      responses:
        200: {description: Ready}
  /tallies/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      responses:
        200: {$ref: "#/components/responses/Total"}
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties:
                amount: {$ref: "#/components/schemas/Amount"}
      responses:
        200: {$ref: "#/components/responses/Total"}
        400: {description: The request does not fit}
components:
  schemas:
    Amount: {type: string, pattern: '^[0-9]{1,12}(\.[0-9]{1,6})?$'}
  responses:
    Total:
      description: The tally as it now stands
      content:
        application/json:
          schema:
            type: object
            required: [total]
            properties:
              total: {type: string, pattern: '^[0-9]+(\.[0-9]+)?$'}
