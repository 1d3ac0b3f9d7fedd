"""PDF, Word, Excel, PowerPoint and Hangul files as pages of Markdown, and the files that come with a message."""
