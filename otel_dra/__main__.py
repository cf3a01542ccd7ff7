from otel_dra.cli.main import main

main()
