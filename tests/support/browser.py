import shutil

from selenium import webdriver


def open_chromium(*flags):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server", *flags]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # Offline.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
