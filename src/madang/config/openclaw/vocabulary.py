"""Telling a typing mistake from a real OpenClaw key that Madang lacks."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPENCLAW_ROOT_KEYS = _words("""
    accessGroups acp agents approvals audio auth bindings broadcast browser canvasHost channels cli commands cron
    diagnostics discovery env gateway hooks logging mcp media memory messages models nodeHost plugins proxy secrets
    security session skills surfaces talk tools tts ui update web
""")

OPENCLAW_CHANNELS = _words("defaults discord imessage irc kakao line matrix signal slack telegram whatsapp")

# Real keys are never taken for misspellings, however much they look like one of ours.
OPENCLAW_KEYS = _words("""
    acceptTrustedAuthservId accessGroup accessGroups account accountId accounts ackReaction ackReactionScope acp
    action actions activeHours activeMinutes activity activityType addressTokens agent agentDir agentId agentRuntime
    agentToAgent agentTurn agents alias allow allowAgents allowBots allowBundled allowFrom allowRequestSessionKey
    allowSymlinkTargets allowTailscale allowUnsafeExternalContent allowUploadedArchives allowedAgentIds
    allowedHostnames allowedSenders allowedSessionKeyPrefixes alsoAllow anchorMs announceTimeoutMs anyBins api apiKey
    apiRoot appToken applicationId applyOn archiveAfterMinutes argPattern args ask askFallback atHour atMs audio auth
    authHeader autoAllowSkills autoApproveCidrs autoDisabled autoPresence backend backgroundMs baseDir basePath
    baseUrl batchMs bestEffort bestEffortDeliver bind bindings blockStreamingBreak blockStreamingChunk
    blockStreamingCoalesce blockStreamingDefault bootstrapFiles bootstrapMaxChars bootstrapTotalMaxChars
    botLoopProtection botToken breakPreference broadcast browser burstLimit burstWindowSeconds byChannel byProvider
    cacheRead cacheWrite cap capabilities channel channelId channels chatType childSessionKey cleanupMs cliBackends
    command commandName commands commentary compat completionStatus config configWrites consecutiveErrors consoleLevel
    consoleStyle contextInjection contextLimits contextPruning contextTokens contextWindow controlUi conversationId
    cooldownMs cooldownSeconds cost createdAtMs cron customCommands cwd dailyMemoryDays debounceMs debounceMsByChannel
    declarationKey default defaultAccount defaultModel defaultSessionKey defaultSpawnContext defaults delegationMode
    deleteAfterRun deliver deny description direct directPolicy discord displayName dm dmHistoryLimit dmPolicy dmScope
    dms docker downloadUrl drop elevated elevatedDefault emoji enabled end entries env ephemeral eventOutcome every
    everyMs exclude exec execApprovals expectsCompletionMessage export extraDirs extraPaths extractMode failureAlert
    failureDestination fallbacks fastModeDefault file forEach forceFlushTranscriptBytes gateway gmail groupAllowFrom
    groupChannels groupChat groupEnabled groupPolicy groupScope groups guildId guilds hardClear headers heartbeat
    heartbeatVisibility highWaterBytes historyLimit historyScope hookKey hookUrl hooks host hosts humanDelay id
    idempotencyKey identifierPolicy identity identityLinks idleHours idleMinutes idleMs ignoreOtherMentions image
    imageModel imap imessage implicitMentions include includeBody includeDisabled includeSkipped includeTools
    inheritParent initialHistoryLimit inlineButtons input install installKind installedAt installedVersion intents
    intervalMs isolatedSession jobId keepRecentTokens key keyPrefix keys kind label lastDeliveryStatus lastDurationMs
    lastError lastRunAtMs lastRunStatus lastStatus latestVersion level lightContext limit linkPreview load logging
    mailbox mainKey maintenance mappings match matchedBy maxActiveTranscriptBytes maxAgeHours maxBatchBytes maxBytes
    maxChars maxChildrenPerAgent maxConcurrent maxDiskBytes maxEntries maxEventsPerWindow maxFileChars maxLineChars
    maxLines maxLinesPerMessage maxResults maxRounds maxSkillsPromptChars maxSpawnDepth maxTokens maxTotalChars
    maxTurns media mediaMaxMb members membership memory memoryFlush memoryGetMaxChars memorySearch mentionAliases
    mentionPatterns messageLimit messageTemplate messages min minChars minScore minUpdateIntervalMs mode model
    modelArg modelByChannel modelPath modelPolicy models module msgId name names nativeTaskCards network newText
    nextCheck nextRunAtMs noOutputTimeoutSeconds nodeManager nodes notificationText notifyOnExit notifyUser oldText
    order output outputMaxBytes ownerAllowFrom ownerHandle ownership pairing params passEnv password path pathPrepend
    paths peer perSession plugins pollSeconds port postAs postCompactionSections preferBrew presence presenceEvents
    presets primary primaryEnv profile profiles progress prompt protocolVersion provider providers proxy pruneAfter
    pushToken queue quotedBot reactionNotifications readOnlyRoot reasoning reasoningDefault recentTurnsPreserve
    reconnectSuppressSeconds relay reload remote renewEveryMinutes replyDisposition replyTo replyToBot replyToMode
    replyToModeByChatType request requireAgentId requireMention reset resetArchiveRetention resetByChannel resetByType
    resetTriggers responsePrefix resumeArgs roles rules runId runMode runTimeoutSeconds runningAtMs runtime safeBins
    sandbox scope search secure sendPolicy senderAuth senders serve session sessionArg sessionArgs sessionId
    sessionKey sessionMode sessionPrefix sessionRetention sessionTarget sessions setupCommand shellEnv showAlerts
    showOk signal signingSecret singleValue skillKey skillName skills skillsLimits skipBootstrap skipMissedJobs
    skipOptionalBootstrapFiles slack slashCommand slug softThresholdTokens source spawnSessions staggerMs start
    startupContext stateJson store streamMode streaming strictInlineEval stripComponents style subscription
    systemAgent systemEvent systemPrompt tags tailscale talk target targetDir targetUrl taskId taskIds taskName teamId
    telegram textChunkLimit textTemplate theme thinking thinkingDefault threadBindings threadId threadParticipation
    timeout timeoutMs timeoutSec timeoutSeconds timezone tmpfs to token tokenFile toolProgress toolProgressDetail
    tools toolsAllow toolsBySender topic topics transform transformsDir triggers trustedAuthservIds trustedDirs tts
    type typingIntervalSeconds typingMode unmentionedInbound updatedAtMs url urls useIndicator user userTimezone
    userToken users utilityModel vars vault verboseDefault video visibleReplies voice waitFor waitForCompletion
    wakeMode watch webchat webhookPath webhookSecret webhookSsrfPolicy webhookToken webhookUrl whatsapp windowSeconds
    workdir workspace workspaceAccess workspaceRoot yieldMs
""")


def near_miss(key: str, known: Iterable[str]) -> str | None:
    """The known key that differs only in case or separators, or by one slip (two in a long key)."""
    typed = _plain(key)
    allowed = 2 if len(typed) >= 10 else 1 if len(typed) >= 3 else 0
    close = [name for name in known if len(set(typed) ^ set(_plain(name))) <= 2 * allowed]
    slips, meant = min(((_slips(typed, _plain(name)), name) for name in close), default=(0, ""))
    return meant if meant and meant != key and slips <= allowed and max(len(meant), len(typed)) > 3 * slips else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to add to an error, or nothing when no known word is close."""
    names = sorted(set(known))
    meant = near_miss(word, names) or next(iter(get_close_matches(word, names, n=1)), None)
    return f' Did you mean "{meant}"?' if meant else ""


def suggestion(word: str, known: Iterable[str]) -> str:
    """For a choice that is short enough to list."""
    names = sorted(set(known))
    return did_you_mean(word, names) or f" Choose from: {', '.join(names)}."


def _plain(key: str) -> str:
    return "".join(filter(str.isalnum, key.lower()))


def _slips(a: str, b: str) -> int:
    """Letters added, dropped, changed or swapped."""
    if len(a) == len(b) and (changed := sum(map(str.__ne__, a, b))) <= 2:
        return changed - (changed == 2 and sorted(a) == sorted(b))
    edits = SequenceMatcher(None, a, b).get_opcodes()
    return sum(max(a_end - a_at, b_end - b_at) for kind, a_at, a_end, b_at, b_end in edits if kind != "equal")
