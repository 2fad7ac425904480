"""Whether a text only declines to answer, in English, German or Chinese.

A sentence is cut into clauses, and every clause must be a known phrase. So an answer that follows a refusal
("I'm not sure, but I think it's Paris") is noticed without being understood.
"""

import re

from grm_rerank.text.citations import without_citations
from grm_rerank.text.sentences import sentence_spans

# Anything longer says something. The limits also bound the time that the patterns take.
_LONGEST_TEXT = 3000
_LONGEST_SENTENCE = 500


def phrases(table: str) -> re.Pattern[str]:
    """A table of patterns, one a line, in which a space is a space. A deeper line continues the last one."""
    return re.compile("|".join(re.sub(r"\n {8}", "", table).strip().split("\n    ")))


_SOURCES = (
    r"(?:(?:the|these|this|those|your|my|any|of|either|given|provided|available|retrieved|supplied|above) )*"
    r"(?:(?:passage|document|source|text|context|excerpt|article|search result)s?(?: \d(?:(?:,| and) \d)*)?"
    r"|information|knowledge base)(?: (?:you )?(?:provided|given|above|available))?"
)
_FROM_SOURCES = rf"(?:based (?:solely |only )?on|according to|from|in|within|with|given|using) {_SOURCES}"
_INFORMATION = (
    r"(?:[\w-]+ ){0,3}(?:information|info|details?|answers?|mention|instructions|guidance|context|knowledge)"
    r"(?: (?:is |was )?(?:available|provided|given|found|needed|necessary|required|requested))?"
)
_ABOUT = (
    r"(?:(?: or \w+)? (?:about|on|regarding|concerning|of|for|(?:related|relevant|specific|as) to"
    rf"|to (?:answer|determine|calculate|provide|give|say)) .+| {_FROM_SOURCES}.*)?"
)
_TOPIC = (
    r"(?: (?:that|this|it|you|yet|exactly|for sure|for certain|with certainty)){0,2}"
    r"(?: (?:who|whom|whose|what|when|where|which|how|whether|if|why(?!.* (?:is|are|was|were) )|about|of|on|for"
    rf"|the|a|an|any|anything|your|enough|specific|th(?:is|at) question)\b.*| {_FROM_SOURCES})?"
)
_ADVERB = r"(?:(?:\w+ly|just|also|still) )?"
_CANNOT = (
    rf"(?:(?:i|we) {_ADVERB}(?:(?:can|could|will) not|(?:am|are|was|were) {_ADVERB}(?:unable|not able) to)"
    r"|(?:it is )?(?:unable|not possible|impossible) to|can not)"
)
_SOURCES_DO_NOT = rf"(?:(?:{_SOURCES} |they )?do(?:es)? not|(?:none|neither) of {_SOURCES}) {_ADVERB}"
_GERMAN_SOURCES = r"(?:\w+ ){1,2}(?:dokument|text|quelle|passage|kontext|unterlage|information)(?:e|en|n)?"
_KEINE_ANGABEN = (
    r"(?:keine|keinerlei|nicht gen\w+) (?:\w+ )?(?:information(?:en)?|angaben?|antwort|auskunft|ahnung)"
)
_DAZU = r"(?: (?:dazu|darüber|hierzu|darauf|finden|geben|gefunden|vor))*(?: (?:zu[mr]?|über) .+)?"
_DAS = r"(?:(?:das|es|dies|dazu|darauf|dabei|ihnen|dir|mir|leider|(?:die|diese|ihre|deine) frage) )*"
_CHINESE_SOURCES = (
    r"(?:所?提供的|给定的|现有的?|上述|这些)?(?:文档|文件|资料|文本|段落|上下文|材料|信息|文章|文)[中里]?"
)

_DECLINING = phrases(rf"""
    (?:(?:i|we) {_ADVERB})?do not {_ADVERB}(?:know|recall|remember){_TOPIC}
    (?:i am )?(?:not {_ADVERB}(?:sure|certain)|unsure){_TOPIC}
    (?:i have )?no (?:idea|clue|way of knowing){_TOPIC}
    i am not (?:aware of|familiar with) .+
    {_CANNOT} {_ADVERB}(?:answer|determine|say|tell|know){_TOPIC}
    (?=i ){_CANNOT} (?:find|locate|confirm|verify|access|browse|discuss|comment|fulfill?|comply with){_TOPIC}
    {_CANNOT} {_ADVERB}(?:provide|give|offer|share|find) (?:you (?:with )?)?{_INFORMATION}(?:{_ABOUT}| to .+)
    (?=i ){_CANNOT}(?: (?:help|assist)(?: you)?(?: with .+)?| do (?:that|this|so)| provide .+ {_FROM_SOURCES})?
    (?:i|we) (?:do not have|did not find|have no|found no) {_INFORMATION}{_ABOUT}
    i (?:do not have|have no) (?:access to|the ability to|personal|real-time) .+
    (?:there is |there was )?(?:no|not enough|insufficient) {_INFORMATION}{_ABOUT}
    {_SOURCES_DO_NOT}(?:says?|states?|specif(?:y|ies)|mentions?|indicates?|answers?|explains?|address(?:es)?
        |discuss(?:es)?){_TOPIC}
    (?={_SOURCES} ){_SOURCES_DO_NOT}(?:mention|discuss|specify) (?!that ).+
    {_SOURCES_DO_NOT}(?:contain|provide|include|give|offer|have)s? {_INFORMATION}{_ABOUT}
    nor do they (?:say|mention|specify|provide|contain|include) (?!that ).+
    {_SOURCES} (?:(?:contain|provide|give|make)s? no {_INFORMATION}|says? nothing|(?:is|are) silent){_ABOUT}
    (?:(?:(?! (?:is|are|was|were) ).)+ (?:is|are) )?not {_ADVERB}
        (?:mentioned|stated|specified|provided|given|found|available|clear) {_FROM_SOURCES}
    (?:(?:it|this|that|the answer|(?:the|this|that) information) is )?not {_ADVERB}(?:mentioned|stated|specified)
    (?:(?:it|this|that|(?:the|this) question|the answer(?: to .+)?) )?can not be (?:determined|answered){_ABOUT}
    .+ can not be (?:determined|answered) {_FROM_SOURCES}
    unknown|unanswerable|idk|dunno|no comment
    {_DAS}(?:ich weiss|weiss ich) {_DAS}nicht(?: genau)?
    {_DAS}(?:ich bin|bin ich) {_DAS}nicht sicher
    {_DAS}(?:ich k[ao]nn(?:te)?|k[ao]nn(?:te)? ich) {_DAS}(?:anhand {_GERMAN_SOURCES} )?(?:nicht|nichts)
         (?:beantworten|antworten|sagen|helfen|weiterhelfen|finden)
    {_DAS}(?:(?:ich (?:habe|kann|konnte|finde)|(?:habe|kann|konnte|finde) ich|es gibt|gibt es|liegen) )?
        {_DAS}(?:in {_GERMAN_SOURCES} )?{_KEINE_ANGABEN}{_DAZU}
    {_GERMAN_SOURCES} (?:enthält|enthalten|macht|machen|sagt|sagen|gibt|geben) {_DAS}(?:{_KEINE_ANGABEN}|nichts){_DAZU}
    {_DAS}(?:geht aus|steht in|wird in|steht im|wird im) (?:{_GERMAN_SOURCES}|text|dokument) nicht(?: hervor| erwähnt)?
    (?:这个?(?:问题)?)?我?也?(?:不知道|不清楚|不太?确定)(?:.*(?:答案|问题|谁|什么|哪|多少|是否).*)?
    (?:根据{_CHINESE_SOURCES})?我?(?:无法|不能)(?:根据{_CHINESE_SOURCES})?(?:回答.*问题|回答|确定|确定.*答案|帮助?[你您]|提供.*(?:信息|答案))
    (?:我|{_CHINESE_SOURCES})?并?(?:没有?|未能?|无法)(?:找到|足够|相关|关于|有关).*(?:信息|答案|资料)(?:来?回答.*)?
    {_CHINESE_SOURCES}并?(?:没有?|未)(?:(?:提到|提及|说明).*|(?:提供|包含).*信息)
""")

# Words that frame an answer or a refusal, and say nothing by themselves.
_FRAMING = phrases(rf"""
    (?:i am )?(?:so |very |really )?sorry(?: about that)?|i am afraid|unfortunately|(?:my )?apologies
    (?:i apologi[sz]e|sorry)(?: for (?:the|any) (?:confusion|inconvenience))?
    as an? (?:ai|artificial intelligence)(?: language model| assistant| model)?|as a language model
    {_FROM_SOURCES}|therefore|thus|hence|additionally|also|well|hmm+|honestly|(?:please )?note(?: that)?
    in (?:summary|short|conclusion)|overall|to answer your question|without (?:more|additional|further) \w+
    (?:es )?tut mir leid|entschuldigung|leider|als ki(?:-\w+)?|(?:laut|basierend auf|anhand|gemäss) {_GERMAN_SOURCES}
    [很非]?常?抱歉|对不起|不好意思|很遗憾|根据{_CHINESE_SOURCES}|作为(?:一个)?(?:ai|人工智能)(?:语言模型|助手)?|因此
""")

# An offer may name a topic, but not state a figure or a fact about it.
_OFFERED = r"(?:(?! (?:that|who|which) (?:\w+ ){0,3}(?:is|are|was|were|has|have|\w+ed)\b)[^\d$€£])*"
_COURTESY = phrases(rf"""
    sure(?: thing)?|of course|certainly|ok|okay|alright|hello(?: there)?|hi(?: there)?|goodbye|good luck|enjoy
    (?:that is an? |what an? )?(?:great|good|excellent|interesting) question|you are welcome|my pleasure
    (?:thanks|thank you)(?: for (?:asking|your (?:question|patience|understanding)))?|have a \w+ day
    (?:i )?hope (?:this|that|it)(?: information)? (?:helps|(?:is|was) (?:helpful|useful)|answers your question)
    (?:i am |i would be |i will be )?(?:happy|glad) to (?:help|assist)(?: you)?(?: with that| further)?
    i (?:can|will try to|will do my best to) (?:help|assist)(?: you)?(?: with that| further)?
    (?:please |just )?(?:let me know|(?:feel free|do not hesitate) to (?:ask|reach out|let me know))
        (?: (?:if|what|which|how) {_OFFERED})?
    if you (?:have|need|would like|want) (?:any |some )?(?:more|other|further|additional|questions|anything)
        (?: (?:questions|help|information|details|assistance|else|or concerns))*
    (?:(?:if you )?(?:can|could)|(?:could|can|would) you(?: please)?|if you|please) (?:clarify|specify|rephrase
        |(?:give|provide|tell|share)(?: me)?(?: with)?(?: some| a bit)? (?:more|additional|further)){_OFFERED}
    (?:would you like|do you (?:want|need)) (?:me to|to know|more|any|help|further){_OFFERED}
    is there (?:anything|something) (?:else|specific|more){_OFFERED}|anything else
    (?:how|what else) (?:can|may) i (?:help|assist)(?: you)?(?: with)?(?: today)?
    does (?:that|this) (?:help|answer your question|make sense)
    (?:what|which)(?: \w+){{0,4}} (?:do you mean|are you (?:referring to|asking about)|would you like to know)
    gerne?(?: geschehen)?|natürlich|hallo|danke|gute frage|viel erfolg|ich hoffe|das hilft(?: ihnen| dir)?(?: weiter)?
    (?:haben sie|hast du) (?:noch )?(?:weitere )?fragen|kann ich (?:ihnen |dir )?(?:sonst )?noch (?:\w+ ){{0,2}}helfen
    (?:können sie|könnten sie|kannst du) (?:mir )?(?:bitte )?mehr (?:kontext|details|informationen) geben
    好的|[你您]好|谢谢|不客气|希望(?:这些?|以上)?(?:信息|回答)?(?:能|对)?(?:[你您]有所?帮助|帮到[你您])
    如果?[你您]?还?有(?:其他|任何|更多)问题|(?:请|欢迎)随时(?:告诉我|问我|提问)|请提供更多的?(?:信息|上下文|细节)
""")

# What often follows a refusal. These could be false, so the gate still checks them.
_EXPLANATION = phrases(rf"""
    (?:instead,? |however, )?(?:{_SOURCES}|they) (?:only |mainly |primarily )?(?:discuss(?:es)?|focus(?:es)? on
        |(?:is|are|talks?) (?:about|focused on)|describes? how|(?:provide|contain|offer)s? (?:general )?
        (?:information|instructions|tips) (?:about|on|for))
        (?!.*(?::|\bthat\b|\b(?:but|however|so)\b(?! (?:it |they )?do(?:es)? not ))) .+
    (?:please|you (?:may|might|can|could|should)(?: want to)?|i (?:would )?(?:recommend|suggest)|it is best to)
         (?:check|consult|refer|search|try|look)\D*\b(?:website|sources?|online|professional|expert|doctor)\b\D*
""")

_SPELLINGS = {
    "\u2019": "'",
    r"\b(?:can'?t|cannot)\b": "can not",
    r"\bwon't\b": "will not",
    r"n't\b|(?<=\bdo)nt\b": " not",
    r"'m\b": " am",
    r"'re\b": " are",
    r"'ll\b": " will",
    r"'d\b": " would",
    r"\b(it|that|there|here)'s\b": r"\1 is",
    r"[*_]": "",
    r"(?<=\S)\s*\n": ";",
    r"\s+": " ",
}
# Commas that stay inside a topic: in a quoted question, "in Fruita, Utah", "cost, size, or weight", a date.
_ONE_TOPIC = re.compile(
    r"""(?<=question\ ) ["\u201c] [^"\u201c\u201d]+ ["\u201d] | \b(?:in|for)\ (?:[A-Z]\w+\ ?){1,3},\ [A-Z]\w+
    | (?:,\ [\w-]+(?:\ [\w-]+)?)+ (?:,?\ or|,\ and)\  | [A-Z][a-z]+\ \d\d?,\ \d{4}""",
    re.VERBOSE,
)
_CLAUSE_BREAK = re.compile(
    r"""[,;:()!?\u2014\u2013\uff0c\uff1b\uff1a\uff01\uff1f。] | \ -\ | \.(?:\ |$) | 但是? | 不过 | 所以
    | \b(?: but | however | although | though | because | since | while | yet(?=\ ) | except | besides | beyond
          | (?:other\ than | apart\ from | aside\ from) | aber | sondern | ausser )\b
    | \b(?= maybe | perhaps | probably | possibly )
    | \b(?:and|so|as|und) (?= \ (?:i|it|he|she|they|you|please|ich|es|er|sie)\b
                             | (?:\ [\w'-]+){1,4}\ (?:is|are|was|were|has|have|will|costs?|ist|sind|war)\b )
    | (?<=\bas\ an\ ai)(?=\ i\ ) | (?<=\bmodel)(?=\ i\ ) | (?<=\bafraid)(?=\ ) | (?<=^sorry)(?=\ i\ )
    | (?<=\bunfortunately)(?=\ ) | (?<=\bnote\ that)(?=\ ) | \band(?=\ (?:do|does|can)\ not\ )""",
    re.VERBOSE,
)
_SONG_TITLE = re.compile(r"I (?:Don|Can).t [A-Z][a-z]+ [A-Z]")


def is_refusal(text: str) -> bool:
    """Whether the text declines to answer and does nothing else, bar explaining itself or offering help."""
    if len(text) > _LONGEST_TEXT:
        return False
    declined = False
    for start, end in sentence_spans(text):
        sentence = text[start:end]
        if declines(sentence):
            declined = True
        elif not is_courtesy(sentence) and not _EXPLANATION.fullmatch(_plain(sentence)):
            return False
    return declined


def declines(sentence: str) -> bool:
    """Whether one sentence declines to answer, and states nothing else."""
    if len(sentence) > _LONGEST_SENTENCE or _SONG_TITLE.search(sentence):
        return False
    clauses = other_clauses(sentence)
    return bool(clauses) and all(_DECLINING.fullmatch(clause) for clause in clauses)


def is_courtesy(sentence: str) -> bool:
    """Whether a sentence holds only pleasantries, offers, questions back, and framing such as "In short,"."""
    if len(sentence) > _LONGEST_SENTENCE:
        return False
    return bool(_CLAUSE_BREAK.sub("", _plain(sentence)).strip()) and not other_clauses(sentence)


def other_clauses(sentence: str) -> list[str]:
    """The clauses of a short sentence that are no courtesy, casefolded and with contractions written out."""
    sentence = _ONE_TOPIC.sub(lambda topic: re.sub(r"[,?]", "", topic[0]), sentence)
    clauses = (clause.strip(" .…-•>") for clause in _CLAUSE_BREAK.split(_plain(sentence)))
    return [
        clause
        for clause in clauses
        if clause and not _FRAMING.fullmatch(clause) and not _COURTESY.fullmatch(clause)
    ]


def _plain(sentence: str) -> str:
    plain = without_citations(sentence).casefold()
    for spelling, replacement in _SPELLINGS.items():
        plain = re.sub(spelling, replacement, plain)
    return plain.strip()
