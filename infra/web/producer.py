"""Hands messages to Kafka, and fails at once while Kafka is away."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from slatewise.errors import SlatewiseError
from slatewise.kafka import connection, route, topics
from slatewise.settings import Settings
from streaming.letters import Letter
from streaming.topics import create_topics

SEND_SECONDS = 5

logger = logging.getLogger(__name__)


class KafkaAway(Exception):
    """Some of the messages may be stored all the same, which is harmless: a repeat counts once."""


class Producer:
    def __init__(self, settings: Settings) -> None:
        self.problem: str | None = None
        self.tried = asyncio.Event()
        self._settings, self._topics = settings, topics(settings)
        self._kafka: AIOKafkaProducer | None = None
        self._failed = asyncio.Event()

    async def send(self, messages: Sequence[bytes]) -> None:
        """Return once every in-sync replica has every message."""
        if not (kafka := self._kafka):
            raise KafkaAway(self.problem)
        try:
            async with asyncio.timeout(2 * SEND_SECONDS):
                sent = []
                for message in messages:
                    to = route(self._topics, message)
                    partition = to.partition(len(await kafka.partitions_for(to.topic)))
                    sent.append(await kafka.send(to.topic, message, to.key, partition))
                await asyncio.gather(*sent)
        except (KafkaError, TimeoutError) as error:
            problem = f"Kafka takes no events ({error!r})"
            if kafka is self._kafka:
                self._kafka, self.problem = None, problem
                self._failed.set()
            raise KafkaAway(problem) from None

    async def set_aside(self, letters: Sequence[Letter]) -> None:
        """The sender has been told of each refusal, so these are not waited for and may be lost."""
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(1):
                for letter in letters:
                    if self._kafka:
                        sent = await self._kafka.send(self._topics.dead_letters, msgspec.json.encode(letter))
                        sent.add_done_callback(asyncio.Future.exception)

    async def stay_connected(self) -> NoReturn:
        while True:
            try:
                await self._connect_until_failure()
            except (SlatewiseError, KafkaError, OSError) as error:
                if self.problem != str(error):
                    logger.warning("%s", error)
                self.problem = str(error)
                self.tried.set()
                await asyncio.sleep(1)

    async def _connect_until_failure(self) -> None:
        # Left to the producer, the broker would create each topic with one partition.
        await asyncio.to_thread(create_topics, self._settings)
        kafka = AIOKafkaProducer(
            **connection(self._settings),
            acks="all",
            max_batch_size=256_000,
            request_timeout_ms=1000 * SEND_SECONDS,
        )
        try:
            await kafka.start()
            self._kafka, self.problem = kafka, None
            self.tried.set()
            self._failed.clear()
            await self._failed.wait()
            logger.warning("%s", self.problem)
        finally:
            await kafka.stop()
